// A stationary kernel, as a function of r². The file of its profile defines `profile`, and the `slope` g
// for which the gradient in x is g · (x − s).

alias word = real;

fn origin(source: u32) -> quad {
    return quad(0.0);
}

// Direct differences, because ‖x‖² + ‖s‖² − 2x·s cancels badly in f32.
fn join(sum: quad, x: quad, s: quad) -> quad {
    let difference = x - s;
    return sum + difference * difference;
}

// A value below rounding becomes exactly zero, so skipping far sources changes no bit of a result.
// Hardware folds this into the profile's last multiplication.
fn values(sums: Square, point: u32, source: u32) -> Square {
    var out: Square;
    out[$] = saturate(profile(sums[$]) - NEGLIGIBLE); //# each 4
    return out;
}

fn direction(x: quad, s: quad) -> quad {
    return x - s;
}
