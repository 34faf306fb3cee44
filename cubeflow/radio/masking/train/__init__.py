"""Learning the odds of one galaxy or two, from simulated fields."""
