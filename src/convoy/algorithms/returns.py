"""Lambda-returns, which are the targets of both GAE and TD(lambda)."""

import torch
from torch import Tensor

from convoy.data.timeline import Timeline, closed


def lambda_returns(
    timeline: Timeline, value: Tensor, last_value: Tensor, gamma: float, lam: Tensor | float, n_steps: int | None = None
) -> tuple[Tensor, Tensor]:
    """The lambda-return of each decision, and whether it has one with a complete reward. Both are [T, E, X].

    value: [T + 1, E, X] at each observation. last_value: [T, E, X] after each step that bootstraps.
    lam: a number, or [T, E, X] the weight that the return of the decision after each step gets.
    n_steps: after so many decisions the value stands alone. With `lam` 1, that is the n-step return.
    """
    is_closed = closed(timeline)
    next_decides = timeline.decides[1:] & ~timeline.handover
    # The next decision's own return is mixed in only if it is known; else its value stands alone.
    mix = lam * torch.cat([is_closed[1:], torch.zeros_like(is_closed[:1])])
    ahead = torch.where(next_decides, (1 - mix) * value[1:], 0.0) + torch.where(timeline.bootstraps, last_value, 0.0)
    # While an agent waits for its turn, rewards add up undiscounted.
    carry = torch.where(next_decides, gamma * mix, gamma**timeline.idle) * ~timeline.handover

    returns = timeline.reward + gamma * ahead
    # Each round doubles the number of steps that a return has summed, so there are few rounds and no loop over time.
    for reach in (2**power for power in range((len(returns) - 1).bit_length())):
        returns = torch.cat([returns[:-reach] + carry[:-reach] * returns[reach:], returns[-reach:]])
        carry = torch.cat([carry[:-reach] * carry[reach:], carry[-reach:]])
    if n_steps is not None:  # take off what the decisions after those have added to their value
        times = torch.arange(len(returns), device=value.device)[:, None, None]
        closing = torch.where(next_decides | timeline.handover, times, len(returns) - 1).flip(0).cummin(0)[0].flip(0)
        weight = torch.where(next_decides, gamma * mix, 0.0).gather(0, closing)
        following, added = (closing + 1).clamp(max=len(returns) - 1), returns - value[:-1]
        for _ in range(n_steps):
            added = weight * added.gather(0, following)
        returns = returns - added
    return returns, timeline.decides[:-1] & is_closed


def steady_value(reward: Tensor, ending: Tensor, gamma: float) -> Tensor:
    """The return if each decision earns `reward`, and is the last with the chance `ending`.

    Bootstrapping finds this level only over about 1 / (1 - gamma) steps, and a policy would learn from the drift.
    """
    fading = 1 - gamma * (1 - ending)
    return torch.where(fading > 0, reward / fading, 0.0)
