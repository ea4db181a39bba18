"""The published models, by the names that `probes.architectures` knows."""

NAMES = {
    "aceff2": "AceFF 2.0 (TensorNet2)",
    "aceff1": "AceFF 1.1 (TensorNet, one layer)",
    "tensornet": "TensorNet, two layers",
    "aimnet2": "AIMNet2 with D3",
    "mace-small": "MACE-OFF small",
    "mace-medium": "MACE-OFF medium",
    "mace-large": "MACE-OFF large",
    "mace-mpa": "MACE-MPA-0, on ten elements",
    "mace-mh1": "MACE-MH-1, on ten elements",
    "mace-omol": "MACE-OMOL-0, on ten elements",
    "mace-omol-small": "a small MACE with OMOL's blocks, charge and spin",
    "orb": "Orb v3, conservative",
    "nequip": "NequIP",
    "ani2x": "ANI-2x, 8 members",
}
TRAINABLE = ("aceff2", "aceff1", "mace-small")
# The folder of each model's package, where that cannot be installed beside the others.
PACKAGES = {"ani2x": "torchani29", "nequip": "nequip", "orb": "orb"}
