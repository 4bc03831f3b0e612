// φ(x, s) for four points and four sources: the one function behind every product and Gram matrix.
//
// The file of the basis defines how: a sum starts at `origin`, takes in each word by `join`, and ends in `values`.

@group(0) @binding(1) var<storage, read> points: array<vec4<word>>;
@group(0) @binding(2) var<storage, read> sources: array<vec4<word>>;

// Four points. Their first HELD words stay in registers, and the others come through the cache.
struct Point {
    at: u32,
    word$: vec4<word>, //# each HELD
}

fn load_point(q: u32) -> Point {
    var x: Point;
    x.at = quad_entry(q, 0u, WIDTH);
    x.word$ = points[x.at + $u * 16u]; //# each HELD
    return x;
}

fn join_all(sums: Square, x: vec4<word>, s: vec4<word>) -> Square {
    var out: Square;
    out[$] = join(sums[$], x, vec4(s[$])); //# each 4
    return out;
}

// The words end with a code for each column of levels, and then with a gap for each.
fn join_level(sums: Square, point: u32, source: u32, level: u32) -> Square {
    let place = (WORDS - 2u * LEVELS + level) * 16u;
    let codes = quad(points[point + place]);
    let others = quad(sources[source + place]);
    let gap = real(sources[source + place + LEVELS * 16u].x);
    var out: Square;
    out[$] = sums[$] + level_gap(codes, quad(others[$]), gap); //# each 4
    return out;
}

// Column j holds the four points against source 4q + j.
fn pair(x: Point, q: u32) -> Square {
    let at = quad_entry(q, 0u, SOURCE_WIDTH);
    let start = origin(at);
    var sums = Square(start.xxxx, start.yyyy, start.zzzz, start.wwww);
    sums = join_all(sums, x.word$, sources[at + $u * 16u]); //# each HELD
    const REST = (WORDS - TAIL) * 16u;
    for (var k = HELD * 16u; k < REST; k += RUN * 16u) {
        sums = join_all(sums, points[x.at + k + $u * 16u], sources[at + k + $u * 16u]); //# each RUN
    }
    sums = join_all(sums, points[x.at + REST + $u * 16u], sources[at + REST + $u * 16u]); //# each TAIL
    sums = join_level(sums, x.at, at, $u); //# each LEVELS
    return values(sums, x.at, at);
}
