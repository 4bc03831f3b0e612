//! Minimax polynomials for 2ˣ and cos 2πx on [−½, ½], and a series for the logarithm, highest power first.

/// 2ˣ to a relative error of 9e-8.
pub(super) const EXP2_F32: [f64; 6] =
    [0.001326472528333328, 0.009671522607669932, 0.05550733842369235, 0.24022241927423213, 0.6931469774873938, 1.0];

/// 2ˣ to 1e-17.
pub(super) const EXP2_F64: [f64; 12] = [
    4.4549605981865186e-10,
    7.072585949269223e-09,
    1.0178062445845774e-07,
    1.321544258792169e-06,
    1.525273382983612e-05,
    0.0001540353044173605,
    0.0013333558146416936,
    0.009618129107606888,
    0.0555041086648216,
    0.24022650695910097,
    std::f64::consts::LN_2,
    1.0,
];

/// cos 2πx, as a polynomial in x², to 1e-8.
pub(super) const COS_F32: [f64; 7] = [
    6.527705963151927,
    -25.966884612677383,
    60.16742979196077,
    -85.45011342750612,
    64.93911592834654,
    -19.73920446657614,
    1.0,
];

/// cos 2πx, as a polynomial in x², to 4e-17.
pub(super) const COS_F64: [f64; 11] = [
    0.003359676254891574,
    -0.03613799133425832,
    0.2819245703565778,
    -1.7143738447256551,
    7.903534122041613,
    -26.426256590531025,
    60.24464136156249,
    -85.45681720637177,
    64.93939402266314,
    -19.739208802178684,
    1.0,
];

/// ln((1 + z)/(1 − z)) / z, as a polynomial in z². For |z| ≤ 0.172, 5 terms reach 2e-9 and 11 reach 1e-18.
pub(super) const fn log_series<const N: usize>() -> [f64; N] {
    let mut coefficients = [0.0; N];
    let mut i = 0;
    while i < N {
        coefficients[i] = 2.0 / (2 * (N - i) - 1) as f64;
        i += 1;
    }
    coefficients
}
