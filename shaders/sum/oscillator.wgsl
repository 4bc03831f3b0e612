// The factor e^(−γτ) (cos ωτ + γ/ω sin ωτ), with γ in coordinate SHAPE and ω in the next. A negative ω is imaginary.
// kernel/temporal.rs has the same formulas.

fn arguments_F(x: u32, s: u32) -> Square {
    return differences(x, s, FIRST_F);
}

fn cosine_F(turns: quad) -> quad {
    let part = fraction(turns);
    return ring_series(part * part);
}

// The decay times cos ωτ, and times sinc ωτ.
fn waves_F(lag: quad, s: u32) -> array<quad, 2> {
    let damping = shared_by_all(s, SHAPE_F);
    let frequency = shared_by_all(s, SHAPE_F + 1u);
    let angle = abs(frequency) * lag;
    let fade = decay(min(damping * lag, quad(100.0)), 1.0);
    let slow = 0.5 * decay(min(39.47841760435743 / (damping + abs(frequency)) * lag, quad(100.0)), 1.0);
    let ratio = decay(min(angle, quad(50.0)), 2.0);
    let turns = angle * 0.15915494309189535;
    let rings = frequency > 0.0;
    let even = select(slow * (1.0 + ratio), fade * cosine_F(turns), rings);
    let odd = select(slow * (1.0 - ratio), fade * cosine_F(turns - 0.25), rings);
    // Near critical damping the closed forms divide zero by zero, and their series do not.
    let q = min(angle, quad(1.0)) * min(angle, quad(1.0)) * sign(frequency);
    let cos_tail = 1.0 - q / 56.0 * (1.0 - q / 90.0 * (1.0 - q / 132.0));
    let sinc_tail = 1.0 - q / 72.0 * (1.0 - q / 110.0 * (1.0 - q / 156.0));
    let near_cos = 1.0 - q / 2.0 * (1.0 - q / 12.0 * (1.0 - q / 30.0 * cos_tail));
    let near_sinc = 1.0 - q / 6.0 * (1.0 - q / 20.0 * (1.0 - q / 42.0 * sinc_tail));
    let is_near = abs(q) < quad(0.1);
    let sinc = odd / max(angle, quad(0.25));
    return array<quad, 2>(select(even, fade * near_cos, is_near), select(sinc, fade * near_sinc, is_near));
}

fn value_F(lag: quad, s: u32) -> quad {
    let both = waves_F(lag, s);
    return both[0] + shared_by_all(s, SHAPE_F) * lag * both[1];
}

fn values_F(steps: Square, x: u32, s: u32) -> Square {
    var out: Square;
    out[$] = value_F(abs(steps[$]), s); //# each 4
    return out;
}

fn gradients_F(steps: Square, x: u32, s: u32, k: u32) -> Square {
    var out: Square;
    out[$] = -39.47841760435743 * waves_F(abs(steps[$]), s)[1] * steps[$]; //# each 4
    return out;
}
