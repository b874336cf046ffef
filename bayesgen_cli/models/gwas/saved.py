"""Turning null models into the named arrays that `--save-null` stores, and back.

The names here are the stored format. What belongs to one LOCO group is read only when that group is tested, so a job
for one chromosome holds no more than that chromosome needs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import progress
from bayesgen_cli.data.design import Design
from bayesgen_cli.data.named_arrays import NamedArrays, Save
from bayesgen_cli.linalg.tiles import Matrix
from bayesgen_cli.lmm.loco import LocoMap
from bayesgen_cli.lmm.relatives import Relatives
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.exact import ExactGrms
from bayesgen_cli.models.gwas.fitted import FittedCohort
from bayesgen_cli.models.gwas.null_fit import GrmAxes, GroupFit, NullEstimates, NullFit
from bayesgen_cli.models.gwas.settings import TEST_SETTINGS, Settings

Value = TypeVar("Value")


@dataclass(frozen=True)
class NullModels:
    """The outcome of a run's first step."""

    samples: pl.DataFrame
    """The `fid` and `iid` of the samples of the whole-genome fit, which the cohorts index."""
    cohorts: Sequence[FittedCohort]
    settings: Settings

    @property
    def names(self) -> list[str]:
        """The traits that can be tested."""
        return [fitted.cohort.names[trait] for fitted in self.cohorts for trait in fitted.traits]


class _ByGroup(Mapping[int, Value]):
    """A value for each LOCO group, which is read whenever it is looked up."""

    def __init__(self, groups: Iterable[str], read: Callable[[int], Value]) -> None:
        self._groups, self._read = [int(group) for group in groups], read

    def __getitem__(self, group: int) -> Value:
        if group not in self._groups:
            raise KeyError(group)
        return self._read(group)

    def __iter__(self) -> Iterator[int]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)


def _save_values(save: Save, folder: str, **values: Any) -> dict[str, Any]:
    """Save the arrays among `values` in a folder, and give the part of the header that has the others."""
    arrays = [name for name, value in values.items() if isinstance(value, np.ndarray)]
    for name in arrays:
        save(f"{folder}/{name}", values.pop(name))
    return {"folder": folder, "arrays": arrays, "values": values}


def _load_values(store: NamedArrays, entry: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `_save_values`."""
    return entry["values"] | {name: store.array(f"{entry['folder']}/{name}") for name in entry["arrays"]}


def _save_trait(save: Save, folder: str, fitted: FittedCohort, trait: int) -> dict[str, Any]:
    """Save one trait's values and null fits."""
    save(f"{folder}/values", fitted.cohort.values[trait])
    entry = {"name": fitted.cohort.names[trait], "folder": folder, "h2_liability": fitted.h2_liability.get(trait)}
    if fitted.fits is None:
        return entry
    fit = fitted.fits[trait]
    return entry | {
        "estimates": asdict(fit.estimates),
        "whole": _save_values(save, folder, independent_residuals=fit.independent_residuals),
        "groups": {
            str(group): _save_values(save, f"{folder}/group{group}", **vars(of_group))
            for group, of_group in fit.groups.items()
        },
    }


def _load_fit(store: NamedArrays, entry: Mapping[str, Any]) -> NullFit:
    """Read one trait's null fits."""
    estimates = NullEstimates(**entry["estimates"] | {"h2": Interval(*entry["estimates"]["h2"])})
    groups = _ByGroup(entry["groups"], lambda group: GroupFit(**_load_values(store, entry["groups"][str(group)])))
    return NullFit(estimates, groups, **_load_values(store, entry["whole"]))


def _save_grms(save: Save, folder: str, grms: ExactGrms, groups: Sequence[int]) -> None:
    """Save the lower triangle of the GRM without each LOCO group, row by row."""
    with progress("Saving GRMs") as update:
        for number, group in enumerate(groups, 1):
            matrix = grms.without(group)
            save(f"{folder}/group{group}/grm", matrix[np.tri(len(matrix), dtype=bool)].astype(np.float32))
            update(number, len(groups))


def _load_grm(store: NamedArrays, folder: str, n_samples: int, group: int) -> Matrix:
    """Read the GRM without a LOCO group."""
    matrix, lower = np.empty((n_samples, n_samples)), np.tri(n_samples, dtype=bool)
    matrix[lower] = matrix.T[lower] = store.array(f"{folder}/group{group}/grm")
    return matrix


def _save_cohort(save: Save, folder: str, fitted: FittedCohort) -> dict[str, Any]:
    """Save what a cohort's traits share, and then each trait."""
    cohort, axes = fitted.cohort, fitted.axes
    save(f"{folder}/landmarks", fitted.loco.landmarks)
    for group, root in axes.roots.items() if axes else ():
        save(f"{folder}/group{group}/axes", root)
    if fitted.grms is not None:
        _save_grms(save, folder, fitted.grms, fitted.loco.groups.tolist())
    shared = _save_values(
        save,
        folder,
        samples=cohort.samples,
        design=cohort.design.matrix,
        design_names=cohort.design.names,
        weights=cohort.weights,
        pcs=fitted.pcs,
        grm_pcs=axes and axes.pcs,
        binary=cohort.binary,
        inbred_binary=cohort.inbred_binary,
        saddlepoint=cohort.saddlepoint,
        chromosomes=fitted.loco.chromosomes,
        groups_with_axes=list(axes.roots) if axes else [],
        has_grms=fitted.grms is not None,
        record=fitted.record,
        relatives=fitted.relatives and _save_values(save, f"{folder}/relatives", **vars(fitted.relatives)),
    )
    traits = [_save_trait(save, f"{folder}/trait{trait + 1}", fitted, trait) for trait in fitted.traits]
    return shared | {"traits": traits}


def _load_cohort(store: NamedArrays, entry: Mapping[str, Any], traits: Sequence[Mapping[str, Any]]) -> FittedCohort:
    """Read a cohort with some of its `traits`."""
    shared, folder = _load_values(store, entry), entry["folder"]
    names = tuple(shared["design_names"])
    cohort = Cohort(
        shared["samples"],
        tuple(trait["name"] for trait in traits),
        tuple(store.array(f"{trait['folder']}/values") for trait in traits),
        shared["binary"],
        Design(shared["design"], names, names),
        shared["weights"],
        shared["inbred_binary"],
        shared["saddlepoint"],
    )
    roots = _ByGroup(shared["groups_with_axes"], lambda group: store.array(f"{folder}/group{group}/axes"))
    grms = ExactGrms(lambda group: _load_grm(store, folder, cohort.samples.size, group))
    return FittedCohort(
        cohort,
        shared["pcs"],
        {k: _load_fit(store, trait) for k, trait in enumerate(traits)} if "estimates" in traits[0] else None,
        LocoMap(shared["chromosomes"], store.table(f"{folder}/landmarks")),
        None if shared["grm_pcs"] is None else GrmAxes(shared["grm_pcs"], roots),
        grms if shared["has_grms"] else None,
        {k: Interval(*trait["h2_liability"]) for k, trait in enumerate(traits) if trait["h2_liability"]},
        shared["record"],
        shared["relatives"] and Relatives(**_load_values(store, shared["relatives"])),
    )


def save_null_models(models: NullModels, save: Save) -> dict[str, Any]:
    """Save every array, and give the header that describes them."""
    save("samples", models.samples.select("fid", "iid"))
    return {
        "settings": {name: value for name, value in asdict(models.settings).items() if name not in TEST_SETTINGS},
        "cohorts": [
            _save_cohort(save, f"cohort{k + 1}", fitted) for k, fitted in enumerate(models.cohorts) if fitted.traits
        ],
    }


def saved_settings(store: NamedArrays, given: Settings) -> Settings:
    """Give the settings of the saved fit, with those of the test step as they are `given` now."""
    known = {field.name for field in fields(Settings)}
    return replace(given, **{name: value for name, value in store.header["settings"].items() if name in known})


def load_null_models(store: NamedArrays, settings: Settings, names: Sequence[str] = ()) -> NullModels:
    """Read the null models of the named traits, or of all."""
    saved = [trait["name"] for entry in store.header["cohorts"] for trait in entry["traits"]]
    if absent := [name for name in names if name not in saved]:
        raise InputError(
            f"{store.name}: it has no fit of {examples(absent)}. Give --trait among {examples(saved, 10)}, "
            "or leave it out for all."
        )
    cohorts = []
    for entry in store.header["cohorts"]:
        if traits := [trait for trait in entry["traits"] if not names or trait["name"] in names]:
            cohorts.append(_load_cohort(store, entry, traits))
    return NullModels(store.table("samples"), cohorts, settings)
