"""NARM and its training from the formulas: float64, one prefix at a time, dense scores, no shards."""

import math
from itertools import pairwise

import torch
from torch.nn.functional import normalize


def heads(model, weights, table, prefix):
    """The score of every item after `prefix`, and the repeat logit of each of its own items."""
    inputs, states = table[prefix, : model.embedding], [table.new_zeros(model.hidden)]
    inputs, last_at = normalize(inputs) if model.unit_inputs else inputs, {}
    for at, (item, x) in enumerate(zip(prefix, inputs, strict=True)):
        if model.repeats:
            x, last_at[item] = x + weights["repeats.marks"][at - last_at.get(item, at)], at
        from_x = (weights["gru.weight_ih_l0"] @ x + weights["gru.bias_ih_l0"]).view(3, -1)
        from_h = (weights["gru.weight_hh_l0"] @ states[-1] + weights["gru.bias_hh_l0"]).view(3, -1)
        reset, update = torch.sigmoid(from_x[:2] + from_h[:2])
        states.append((1 - update) * torch.tanh(from_x[2] + reset * from_h[2]) + update * states[-1])
    h = torch.stack(states[1:])
    context = h[-1]
    if model.form != "global":
        a1, a2 = weights["projections.weight"].chunk(2)
        alpha = torch.sigmoid(a1 @ h[-1] + h @ a2.T) @ weights["vector"]
        if model.recency:
            alpha = alpha + weights["recency"][: len(prefix)].flip(0)
        if model.attention == "softmax":
            alpha = alpha.softmax(0)
        context = alpha @ h if model.form == "local" else torch.cat([h[-1], alpha @ h])
    if model.decoder == "fully-connected":
        all_scores = table[:, model.embedding : -1] @ context + table[:, -1]
    else:
        query = weights["decoder.weight"] @ context + (alpha @ inputs if model.direct else 0)
        cosines = normalize(table) @ normalize(query, dim=0)
        all_scores = model.cosine_scale * cosines if model.cosine_scale else table @ query
    return all_scores, {
        item: repeat_logit(weights, h[-1], h[at], context, prefix, at, all_scores[item].item())
        for item, at in last_at.items()
    }


def repeat_logit(weights, now, then, context, prefix, at, score):
    def linear(name, x):
        return weights[f"repeats.{name}.weight"] @ x + weights[f"repeats.{name}.bias"]

    item, back = prefix[at], len(prefix) - 1 - at
    followers = [after for before, after in pairwise(prefix) if before == prefix[-1]]
    signs = [1, back == 0, back == 1, score, math.log(prefix.count(item)), followers[-1:] == [item]]
    pair = torch.sigmoid(linear("projections", now).chunk(2)[0] + linear("projections", then).chunk(2)[1])
    pull = linear("pulls", context) @ now.new_tensor(signs)
    return weights["repeats.vector"] @ pair + 4 * weights["repeats.recency"][back] + pull


def scores(model, weights, table, prefix, repeat_bias=0):
    """What is served for every item after `prefix`."""
    all_scores, repeats = heads(model, weights, table, prefix)
    if not repeats:
        return all_scores
    chances = torch.stack([*repeats.values(), table.new_zeros(())]).log_softmax(0)
    new = all_scores[[item for item in range(len(table)) if item not in repeats]]
    served = chances[-1] + all_scores - new.sort(descending=True).values[:20].logsumexp(0)
    served[list(repeats)] = 0.75 * chances[:-1] + repeat_bias
    return served


def loss(all_scores, repeats, target, negatives, chances):
    outcomes = repeats | {"new": all_scores.new_zeros(())}
    choice = torch.stack(list(outcomes.values())).logsumexp(0) - outcomes.get(target, 0)
    return choice + item_loss(all_scores, target, negatives, chances)


def item_loss(all_scores, target, negatives, chances):
    if negatives is None:
        return -all_scores.log_softmax(0)[target]
    others = [item for item in negatives if item != target]
    corrected = all_scores[others] - (len(negatives) * chances[others]).log()
    return -torch.cat([all_scores[target, None], corrected]).log_softmax(0)[0]


def train(config, weights, table, clicks, steps):
    """Each step is (prefixes, targets, negatives, pace). Returns losses and clipped gradients, and the weights."""
    weights = {name: tensor.double().requires_grad_() for name, tensor in weights.items()}
    table, accumulators = table.double().requires_grad_(), torch.zeros(len(table)).double()
    chances = normalize(
        torch.tensor(clicks).double().clamp(min=1) ** config.loss.popularity_power, p=1, dim=0
    )
    adam, trace = torch.optim.Adam(weights.values()), []
    for prefixes, targets, negatives, pace in steps:
        each = [
            loss(*heads(config.model, weights, table, prefix), target, negatives, chances)
            for prefix, target in zip(prefixes, targets, strict=True)
        ]
        mean = torch.stack(each).mean()
        mean.backward()
        torch.nn.utils.clip_grad_norm_([*weights.values(), table], config.train.clip or torch.inf)
        trace.append(
            (mean.item(), torch.cat([tensor.grad.flatten() for tensor in weights.values()]), table.grad)
        )
        adam.param_groups[0]["lr"] = pace * config.train.learning_rate
        adam.step()
        adam.zero_grad()
        accumulators += table.grad.square().mean(1)
        table.data -= (
            pace * config.train.table_learning_rate * table.grad / (accumulators[:, None] + 1e-12).sqrt()
        )
        table.grad = None
    return trace, weights, table
