"""A guide's parameters in Pyro's global store, through which SVI trains them and a checkpoint restores them.

The guide owns its tensors, and only lends them to the store, under names that are the same in any process. What it
finds under one of those names is

- its own tensor;
- another guide's, for the same model, which it takes the place of, so that the two share nothing; or
- no guide's. That has come from a checkpoint, and the guide takes on its values.
"""

import weakref
from collections import ChainMap
from collections.abc import Mapping

import pyro
import torch
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from pyro_regression.alerts import warn

_lent = WeakIdKeyDictionary()  # the tensors that are, or were, some guide's own


def checkpoint(prefix: str) -> dict[str, Tensor]:
    """What the store holds under `prefix` that is no guide's own, by the rest of its name."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in list(pyro.get_param_store().named_parameters())
        if name.startswith(prefix) and tensor not in _lent
    }


class Loan:
    """Of one guide's parameters. They leave the store when the guide is discarded."""

    def __init__(self, kind: str, model_key: str) -> None:
        self.kind, self.base = kind, f"{kind}.{model_key}"
        self.names: dict[str, Tensor] = {}
        self.outdated = WeakIdKeyDictionary()  # a checkpoint's tensors that are not to be restored
        weakref.finalize(self, _withdraw, self.names)

    def outdate_checkpoint(self, parameters: Mapping[str, Tensor]) -> None:
        """The guide has been given these by other means. They replace any that it had lent."""
        self.outdated.update(dict.fromkeys(checkpoint(f"{self.kind}.").values()))
        if _in_the_store(self.names):
            self.renew(parameters)

    def renew(self, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Put them in the store, with the values of any checkpoint there. Returns them by their names in it."""
        store, prefix = pyro.get_param_store(), self._prefix(parameters)
        named = {prefix + name: parameter for name, parameter in parameters.items()}
        held = dict(store.named_parameters())
        if all(held.get(name) is parameter for name, parameter in named.items()):
            return named

        self._restore(parameters, prefix)
        for name in (name for name in held if name.startswith(prefix)):
            del store[name]
        store.set_state({"params": named, "constraints": dict.fromkeys(named, torch.distributions.constraints.real)})
        _lent.update(dict.fromkeys(named.values()))
        self.names.update(named)
        return named

    def _prefix(self, parameters: Mapping[str, Tensor]) -> str:
        """Two guides for one model may be parts of one program. The later one then gets a mark."""
        base, loc = self.base, parameters["loc"]
        nodes = ChainMap(*(each.trace.nodes for each in _PYRO_STACK if isinstance(each, TraceMessenger)))
        while f"{base}.loc" in nodes and nodes[f"{base}.loc"]["value"] is not loc:
            base += "'"
        return f"{base}."

    def _restore(self, parameters: Mapping[str, Tensor], prefix: str) -> None:
        saved = {name: tensor for name, tensor in checkpoint(prefix).items() if tensor not in self.outdated}
        if not saved:
            if not self.names and any(x not in self.outdated for x in checkpoint(f"{self.kind}.").values()):
                warn(
                    f"Pyro's parameter store holds a checkpoint of a {self.kind} guide, but for other data or priors "
                    "than this model's. Nothing was restored from it."
                )
            return
        if {name: x.shape for name, x in saved.items()} != {name: x.shape for name, x in parameters.items()}:
            raise ValueError(
                "The checkpoint in Pyro's parameter store is of a guide that natural-gradient steps gave another form, "
                "so it cannot be restored. Save such a guide with fit.save, or call pyro.clear_param_store()."
            )
        with torch.no_grad():
            for name, parameter in parameters.items():
                parameter.copy_(saved[name])


def _in_the_store(names: dict[str, Tensor]) -> list[str]:
    held = dict(pyro.get_param_store().named_parameters())
    return [name for name, tensor in names.items() if held.get(name) is tensor]


def _withdraw(names: dict[str, Tensor]) -> None:
    for name in _in_the_store(names):
        del pyro.get_param_store()[name]
