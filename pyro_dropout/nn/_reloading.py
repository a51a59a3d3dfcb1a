"""Pruned models that transformers can load. It builds their layers from a config."""

from collections.abc import Sequence
from typing import Any, NoReturn

from torch import nn

from pyro_dropout.nn._blocks import LISTS, rebuilt
from pyro_dropout.nn._cutting import Cut
from pyro_dropout.nn._groups import Family

#: What configs call the width of the feed-forward layers.
_WIDTHS = {"intermediate_size", "hidden_dim", "n_inner", "d_ff", "ffn_dim"}
_WIDTHS |= {"encoder_ffn_dim", "decoder_ffn_dim"}


def stated(net: nn.Module, families: Sequence[Family]) -> list[Family]:
    """Return a family for each width that the config states."""
    if not hasattr(net, "save_pretrained") or not _WIDTHS & vars(net.config).keys():
        raise ValueError(
            "reloadable=True needs a model of transformers whose config states the width of its "
            "feed-forward layers. Save other networks whole, with torch.save."
        )
    groups = [group for family in families for group in family]
    return [family for family in _by_width(net, groups).values() if family]


def restate(small: Any, cuts: Sequence[Cut]) -> nn.Module:
    """Put the widths that the families of `stated` were cut to into the config."""
    for group, kept in (cut[0] for cut in cuts):
        keys = [key for key, family in _by_width(small, [group]).items() if family]
        small.config.update(dict.fromkeys(keys, int(kept.sum())))
    if not _shapes(small) <= _shapes(rebuilt(small)):
        raise ValueError("This model's config cannot state the cuts, so it would not reload.")
    return small


def states_blocks(net: nn.Module) -> bool:
    """Whether the config builds the lists of blocks as they now are.

    A block's settings, such as its window or its scale, may depend on its place.
    """

    def settings(part: nn.Module) -> dict[str, Any]:
        plain = {k: v for k, v in vars(part).items() if isinstance(v, int | float | str | None)}
        return {k: v for k, v in plain.items() if k != "training" and not k.startswith("_")}

    def parts(whole: nn.Module) -> list[Any]:
        lists = (each for each in whole.modules() if isinstance(each, LISTS))
        return [(type(part), settings(part)) for each in lists for part in each.modules()]

    return parts(net) == parts(rebuilt(net))


def forbid_saving(small: nn.Module, net: nn.Module, is_shallower: bool) -> None:
    """Let ``save_pretrained`` refuse wherever the config may no longer describe the weights."""
    for name, part in net.named_modules():
        if hasattr(part, "save_pretrained") and (
            is_shallower or _shapes(part) != _shapes(small.get_submodule(name))
        ):
            vars(small.get_submodule(name))["save_pretrained"] = _Refusal()


class _Refusal:
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "This model's config cannot state its cuts, so from_pretrained would not load it. "
            "Use pruned(batch, reloadable=True), or save it whole with torch.save."
        )

    def __deepcopy__(self, memo: Any) -> "_Refusal":
        return self

    def __reduce__(self) -> Any:
        return str, ("A pruned model cannot do this.",)  # A pickle must load without this library.


def _by_width(net: Any, groups: Family) -> dict[str, Family]:
    """Return, for each width of the config, the groups whose readers it resizes."""
    whole, families = _shapes(rebuilt(net)), {}
    for key in sorted(_WIDTHS & vars(net.config).keys()):
        resized = {name for name, _ in whole - _shapes(rebuilt(net, **{key: 1}))}
        families[key] = [each for each in groups if {name for name, _ in each.readers} <= resized]
    return families


def _shapes(net: nn.Module) -> set[tuple[str, Any]]:
    return {(name, p.shape) for name, p in net.named_parameters(remove_duplicate=False)}
