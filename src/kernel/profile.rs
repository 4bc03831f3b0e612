//! Stationary kernels as functions of r² = ‖z − z′‖², in plain f64: the specification of every tuned loop.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Profile {
    Rbf,
    Matern12,
    Matern32,
    Matern52,
}

impl Profile {
    /// In the order of declaration, which the CPU's loops number them by.
    pub const ALL: [Self; 4] = [Self::Rbf, Self::Matern12, Self::Matern32, Self::Matern52];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rbf => "rbf",
            Self::Matern12 => "matern12",
            Self::Matern32 => "matern32",
            Self::Matern52 => "matern52",
        }
    }

    /// k(r²) and its slope g, where ∇ₓk(x, x′) = g · (x − x′). At a kink the slope is taken as zero.
    pub fn at(self, squared: f64) -> (f64, f64) {
        let r = squared.sqrt();
        match self {
            Self::Rbf => ((-0.5 * squared).exp(), -(-0.5 * squared).exp()),
            Self::Matern12 => ((-r).exp(), if r > 0.0 { -(-r).exp() / r } else { 0.0 }),
            Self::Matern32 => {
                let s = 3f64.sqrt() * r;
                ((1.0 + s) * (-s).exp(), -3.0 * (-s).exp())
            }
            Self::Matern52 => {
                let s = 5f64.sqrt() * r;
                ((1.0 + s + s * s / 3.0) * (-s).exp(), -5.0 / 3.0 * (1.0 + s) * (-s).exp())
            }
        }
    }

    /// 2ν of a Matérn kernel: the degrees of freedom of its spectrum. The RBF's is normal.
    pub const fn freedom(self) -> Option<usize> {
        match self {
            Self::Rbf => None,
            Self::Matern12 => Some(1),
            Self::Matern32 => Some(3),
            Self::Matern52 => Some(5),
        }
    }

    /// The r² from which the kernel is below rounding (1e-8 in f32, 1e-18 in f64), and is taken as
    /// exactly zero. Skipping a far source therefore changes no bit of a result.
    pub const fn cutoff(self, single: bool) -> f64 {
        let [in_f32, in_f64] = match self {
            Self::Rbf => [37.0, 83.0],
            Self::Matern12 => [340.0, 1720.0],
            Self::Matern32 => [155.0, 690.0],
            Self::Matern52 => [115.0, 465.0],
        };
        if single { in_f32 } else { in_f64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_profile_has_its_number_its_derivative_and_its_cutoffs() {
        for (number, profile) in Profile::ALL.into_iter().enumerate() {
            assert_eq!(profile as usize, number);
            let value = |r: f64| profile.at(r * r).0;
            let derivative = (value(0.7 + 1e-6) - value(0.7 - 1e-6)) / 2e-6 / 0.7;
            assert!((profile.at(0.49).1 - derivative).abs() < 1e-8, "{profile:?}");
            assert!(profile.at(profile.cutoff(true)).0 < 1e-8, "{profile:?}");
            assert!(profile.at(profile.cutoff(false)).0 < 1e-18, "{profile:?}");
        }
    }
}
