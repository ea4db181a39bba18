"""Published architectures at their real sizes, with random weights, as openmm-ml's files.

A model is a key of FILES or PATCHED, or "KEY=FILE" for a file of trained weights.
"""

import functools
import importlib
import json
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from ..plan import Unavailable
from .meters import shared_file

ELEMENTS = [1, 6, 7, 8, 9, 15, 16, 17, 35, 53]
_NONLINEAR = {
    "interaction_cls_first": "RealAgnosticResidualNonLinearInteractionBlock",
    "interaction_cls": "RealAgnosticResidualNonLinearInteractionBlock",
    "apply_cutoff": False,
    "use_agnostic_product": True,
}
_FOR_MATERIALS = {"num_bessel": 10, "distance_transform": "Agnesi", "pair_repulsion": True}


def _charge_and_spin(width: int) -> dict[str, Any]:
    kind = {"type": "categorical", "per": "graph", "emb_dim": width}
    spin, charge = {"num_classes": 101, "offset": 0}, {"num_classes": 201, "offset": 100}
    return {"embedding_specs": {"total_spin": kind | spin, "total_charge": kind | charge}}


# How each differs from MACE-OFF23's settings. The cutoff r_max is in angstroms.
MACES: dict[str, dict[str, Any]] = {
    "mace-small": {"hidden_irreps": "96x0e", "r_max": 4.5},
    "mace-medium": {"hidden_irreps": "128x0e+128x1o", "r_max": 5.0},
    "mace-large": {"hidden_irreps": "224x0e+224x1o+224x2e", "r_max": 5.0},
    "mace-mpa": {
        "hidden_irreps": "128x0e+128x1o",
        "r_max": 6.0,
        "interaction_cls_first": "RealAgnosticDensityInteractionBlock",
        "interaction_cls": "RealAgnosticDensityResidualInteractionBlock",
        **_FOR_MATERIALS,
    },
    "mace-mh1": {
        "hidden_irreps": "512x0e+512x1o",
        "r_max": 6.0,
        "edge_irreps": "128x0e+128x1o",
        "use_edge_irreps_first": True,
        **_NONLINEAR,
        **_FOR_MATERIALS,
    },
    "mace-omol": {
        "hidden_irreps": "1024x0e+1024x1o+1024x2e",
        "r_max": 6.0,
        "edge_irreps": "128x0e+128x1o+128x2e",
        "num_interactions": 3,
        "correlation": 2,
        **_NONLINEAR,
        **_charge_and_spin(1024),
    },
    "mace-omol-small": {
        "hidden_irreps": "128x0e+128x1o",
        "r_max": 6.0,
        **_NONLINEAR,
        **_charge_and_spin(128),
    },
}
TENSORNET = {
    "model": "tensornet",
    "embedding_dimension": 128,
    "num_layers": 2,
    "num_rbf": 32,
    "rbf_type": "expnorm",
    "trainable_rbf": False,
    "activation": "silu",
    "cutoff_lower": 0.0,
    "cutoff_upper": 5.0,
    "max_z": 128,
    "max_num_neighbors": 64,
    "equivariance_invariance_group": "O(3)",
    "derivative": False,
    "atom_filter": -1,
    "prior_model": None,
    "output_model": "Scalar",
    "reduce_op": "sum",
    "precision": 32,
}
TENSORNETS = {
    "tensornet": TENSORNET,
    "aceff1": TENSORNET | {"num_layers": 1},
    "aceff2": TENSORNET
    | {"model": "tensornet2", "output_model": "ScalarPlusWeightedCoulomb"}
    | {"q_dim": 16, "q_weights": [[1.0] * 16] * 3, "coulomb_cutoff": None}
    | {"output_mlp_num_layers": 1},
}
AIMNET2 = {
    "nfeature": 16,
    "d2features": True,
    "ncomb_v": 12,
    "hidden": [[512, 380], [512, 380], [512, 380, 380]],
    "aim_size": 256,
    "aev": {"rc_s": 5.0, "nshifts_s": 16},
}


def _save_mace(name: str, path: Path) -> None:
    from mace import modules

    settings = {
        "num_bessel": 8,
        "num_polynomial_cutoff": 5,
        "max_ell": 3,
        "num_interactions": 2,
        "interaction_cls_first": "RealAgnosticInteractionBlock",
        "interaction_cls": "RealAgnosticResidualInteractionBlock",
        "num_elements": len(ELEMENTS),
        "atomic_numbers": ELEMENTS,
        "MLP_irreps": "16x0e",
        "atomic_energies": np.zeros(len(ELEMENTS)),
        "avg_num_neighbors": 18.0,
        "correlation": 3,
        "gate": torch.nn.functional.silu,
        "atomic_inter_scale": 1.0,
        "atomic_inter_shift": 0.0,
        "use_reduced_cg": False,
    } | MACES[name]
    for key, value in settings.items():
        if key.endswith("_irreps"):
            settings[key] = modules.models.o3.Irreps(value)
        elif key.startswith("interaction_cls"):
            settings[key] = getattr(modules, str(value))
    torch.save(modules.ScaleShiftMACE(**settings).eval(), path)


def _save_tensornet(name: str, path: Path) -> None:
    from torchmdnet.models.model import create_model

    weights = create_model(dict(TENSORNETS[name])).state_dict()
    torch.save({"hyper_parameters": TENSORNETS[name], "state_dict": weights}, path)


def _save_aimnet2(_name: str, path: Path) -> None:
    """With its Coulomb term, and the D3 term of the functional wB97M."""
    from aimnet.config import build_module

    energy = {"key_in": "energy", "key_out": "energy"}
    network = {"activation_fn": "torch.nn.GELU", "hidden": [128, 128]}
    parts = {
        "energy_mlp": (
            "Output",
            energy | {"key_in": "aim", "n_in": 256, "n_out": 1, "mlp": network},
        ),
        "atomic_shift": ("AtomicShift", energy),
        "atomic_sum": ("AtomicSum", energy),
        "srcoulomb": ("SRCoulomb", {"rc": 4.6, "envelope": "exp"}),
    }
    outputs = {
        name: {"class": f"aimnet.modules.{kind}", "kwargs": arguments}
        for name, (kind, arguments) in parts.items()
    }
    config = {"class": "aimnet.models.AIMNet2", "kwargs": AIMNET2 | {"outputs": outputs}}
    saved = {
        "format_version": 2,
        "model_yaml": json.dumps(config),  # which is YAML too
        "cutoff": 5.0,
        "implemented_species": ELEMENTS,
        "needs_coulomb": True,
        "has_embedded_lr": True,
        "coulomb_mode": "sr_embedded",
        "coulomb_sr_rc": 4.6,
        "coulomb_sr_envelope": "exp",
        "needs_dispersion": True,
        "d3_params": {"s6": 1.0, "s8": 0.3908, "a1": 0.566, "a2": 3.128},
        "state_dict": build_module(config).state_dict(),
    }
    torch.save(saved, path)


# For each model that has a file: openmm-ml's name for such a file, its suffix, and what writes it.
FILES = {
    **dict.fromkeys(MACES, ("mace", "model", _save_mace)),
    **dict.fromkeys(TENSORNETS, ("torchmdnet", "ckpt", _save_tensornet)),
    "aimnet2": ("aimnet", "pt", _save_aimnet2),
}


def keep_random_ani_weights() -> None:
    """For the rest of this process, TorchANI 2.9 keeps the weights that it starts with."""
    if metadata.version("torchani").startswith("2.2."):
        raise Unavailable("only TorchANI 2.9 builds an ANI-2x without downloading it")
    sys.modules["huggingface_hub"] = mock.Mock()  # its downloader
    mock.patch("torchani.models._fetch_state_dict").start()
    mock.patch("torchani.arch.ANI.load_state_dict").start()


def _patch_orb() -> None:
    if not util.find_spec("orb_models"):
        raise Unavailable("it needs orb-models, and so Python 3.12")
    sys.modules["cached_path"] = mock.Mock()  # its downloader
    pretrained = importlib.import_module("orb_models.forcefield.pretrained")

    def untrained(device: Any, compile: bool = True, **_: Any) -> tuple[Any, Any]:
        torch.manual_seed(0)
        model = pretrained.orb_v3_conservative_architecture(has_charge_spin_cond=True, device="cpu")
        model = model.to(device).eval().requires_grad_(False)
        if compile:  # as the package's loader does by default
            model.compile(mode="default", dynamic=True)
        inputs = {"graph": ["total_charge", "spin_multiplicity"]}
        search = {"radius": 6.0, "max_num_neighbors": 120, "extra_features": inputs}
        return model, pretrained.ForcefieldAtomsAdapter(**search)

    pretrained.ORB_PRETRAINED_MODELS[PATCHED["orb"][0]] = untrained


def _patch_nequip() -> None:
    if not util.find_spec("nequip"):
        raise Unavailable("it needs nequip")
    from openmm.app import Element

    def untrained(_path: Any) -> Any:
        return importlib.import_module("nequip.model").NequIPGNNModel(
            seed=0,
            model_dtype="float32",
            r_max=5.0,
            type_names=[Element.getByAtomicNumber(number).symbol for number in ELEMENTS],
            num_layers=3,
            l_max=1,
            num_features=32,
            avg_num_neighbors=18.0,
        )

    mock.patch("nequip.model.saved_models.load_utils.load_saved_model", untrained).start()


# For each other model: its name and arguments for MLPotential, and what makes its package's loader
# give random weights.
PATCHED: dict[str, tuple[str, dict[str, Any], Any]] = {
    "ani2x": ("ani2x", {}, keep_random_ani_weights),
    "orb": ("orb-v3-conservative-omol", {}, _patch_orb),
    "nequip": (
        "nequip",
        {"modelPath": "", "lengthScale": 0.1, "energyScale": 96.485},
        _patch_nequip,
    ),
}


def is_trained(model: str) -> bool:
    return "=" in model


def source(model: str) -> str:
    """The path of its file, or else a published name that now gives random weights."""
    if model in PATCHED:
        name, _, patch = PATCHED[model]
        patch()
        return name
    if is_trained(model):
        return model.partition("=")[2]
    _, suffix, save = FILES[model]
    torch.manual_seed(0)
    return str(shared_file(f"{model}.{suffix}", functools.partial(save, model)))


def potential(kind: Any, model: str) -> Any:
    """`kind` is an MLPotential class."""
    if model in PATCHED:
        return kind(source(model), **PATCHED[model][1])
    return kind(FILES[model.partition("=")[0]][0], modelPath=source(model))
