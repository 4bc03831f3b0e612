// −r², which ranks sources as a stationary kernel does, and is never rounded to 0 or 1.

alias word = real;

fn origin(source: u32) -> quad {
    return quad(0.0);
}

fn join(sum: quad, x: quad, s: quad) -> quad {
    let difference = x - s;
    return sum + difference * difference;
}

fn values(sums: Square, point: u32, source: u32) -> Square {
    return Square() - sums;
}
