"""Nested dicts and tuples of arrays, shaped like the Dict and Tuple spaces that they come from."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

Tree: TypeAlias = Any  # an array, or a dict or tuple of trees
TreePath: TypeAlias = tuple[Any, ...]  # the keys and indices that lead to a leaf
_BRANCHES = (dict, tuple)


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each leaf of `tree` and the matching leaves of `others`. None stays None."""
    if not isinstance(tree, _BRANCHES):
        return None if tree is None else function(tree, *others)
    if isinstance(tree, dict):
        return {key: map_tree(function, tree[key], *(other[key] for other in others)) for key in tree}
    parts = [map_tree(function, *branches) for branches in zip(tree, *others, strict=True)]
    return type(tree)(*parts) if hasattr(tree, "_fields") else tuple(parts)


def leaves(tree: Tree) -> list[Any]:
    """The leaves of `tree`, in the order in which `map_tree` visits them."""
    found: list[Any] = []
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, tuple) else (tree,):
        if isinstance(branch, _BRANCHES):
            found += leaves(branch)
        elif branch is not None:
            found.append(branch)
    return found


def leaf_spaces(space: Space[Any], path: TreePath = ()) -> Iterator[tuple[TreePath, Space[Any]]]:
    """Each space inside `space` that holds one array, with its path, in the space's own order."""
    if isinstance(space, spaces.Dict):
        for key, branch in space.spaces.items():
            yield from leaf_spaces(branch, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, branch in enumerate(space.spaces):
            yield from leaf_spaces(branch, (*path, index))
    else:
        yield path, space


def leaf_at(tree: Tree, path: TreePath) -> Any:
    """The array [..., *shape] of a nested observation or action that lies at a path from `leaf_spaces`."""
    for key in path:
        tree = tree[key]
    return tree


def map_space(function: Callable[[Any], Any], space: Space[Any]) -> Tree:
    """The tree that has `function(leaf space)` at each leaf, visited in the order of `leaf_spaces`."""
    if isinstance(space, spaces.Dict):
        return {key: map_space(function, branch) for key, branch in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_space(function, branch) for branch in space.spaces)
    return function(space)


def zeros(space: Space[Any], *leading: int) -> Tree:
    """Room for values of `space`: each leaf is [*leading, *its shape] in its own dtype."""
    return map_space(lambda leaf: np.zeros((*leading, *leaf.shape), leaf.dtype), space)


def choice_sizes(space: Space[Any]) -> tuple[int, ...]:
    """The number of options in each discrete choice of an action. A mask lays them end to end."""
    sizes: list[int] = []
    for _, leaf in leaf_spaces(space):
        if isinstance(leaf, spaces.Discrete):
            sizes.append(int(leaf.n))
        elif isinstance(leaf, spaces.MultiDiscrete):
            sizes.extend(leaf.nvec.ravel().tolist())
        elif isinstance(leaf, spaces.MultiBinary):
            sizes.extend([2] * int(np.prod(leaf.shape)))
    return tuple(sizes)
