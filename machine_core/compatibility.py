"""Modules that a released `machine init` had its machines import, and that have moved since.

Those machines live on in users' trees and in stored snapshots. Each old name is served from its present place.
"""

import pkgutil
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "machine_api.approving": {"Review": "machine_api.workspace.approval:Review"},
    "machine_api.cli.formats": {"progress_line": "machine_api.formats:progress_line"},
    "machine_api.specializing": {
        "Specializing": "machine_api.operations.specialize:SpecializeOptions",
        "specialize_spec": "machine_api.operations.specialize:specialize_spec",
        "write_child": "machine_api.operations.specialize:write_child",
    },
    "machine_api.training": {
        "Training": "machine_api.operations.train:TrainOptions",
        "train_spec": "machine_api.operations.train:train_spec",
    },
    "machine_api.versioning": {"Versioning": "machine_api.workspace.versions:Versioning"},
    "machine_core.errors": {"describe": "machine_core.records.errors:describe"},
    "machine_core.jobs.kinds": {"AnySpec": "machine_core.kinds:AnySpec"},
    "machine_core.money": {
        name: f"machine_core.records.money:{name}" for name in ("format_money", "parse_amount", "to_dollars")
    },
    "machine_core.record": {"Record": "machine_core.records.base:Record"},
    "machine_core.running": {},
    "machine_core.running.person": {"Person": "machine_core:Person"},
    "machine_core.text": {"excerpt": "machine_core.records.text:excerpt"},
    "machine_workers.store.pages": {"every": "machine_workers.store.database.pages:every"},
    "machine_workers.store.progress": {"Job": "machine_workers.store.scheduling.progress:Job"},
}


class _MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({name: pkgutil.resolve_name(place) for name, place in MOVED[module.__name__].items()})


def install() -> None:
    sys.meta_path.append(_MovedModules())
