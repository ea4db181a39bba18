"""Functions that stored XML refers to by name."""


def well(positions, k):
    return k * (positions * positions).sum()


def compute_well(state, positions):
    k = state.getParameters()["k"]
    return well(positions, k), -2 * k * positions
