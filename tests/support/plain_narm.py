"""NARM and its training from the formulas: float64, one prefix at a time, dense scores, no shards."""

import torch
from torch.nn.functional import normalize


def scores(model, weights, table, prefix):
    """Of every item after `prefix`."""
    inputs, states = table[prefix, : model.embedding], [table.new_zeros(model.hidden)]
    for x in inputs:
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
        return table[:, model.embedding : -1] @ context + table[:, -1]
    query = weights["decoder.weight"] @ context + (alpha @ inputs if model.direct else 0)
    return (
        model.cosine_scale * normalize(table) @ normalize(query, dim=0)
        if model.cosine_scale
        else table @ query
    )


def loss(all_scores, target, negatives, chances):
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
            loss(scores(config.model, weights, table, prefix), target, negatives, chances)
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
