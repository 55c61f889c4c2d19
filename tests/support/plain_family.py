"""The GRU4Rec family from the formulas: one click at a time, with dense scores."""

import torch
from torch.nn.functional import normalize


def cell(weights, name, x, h, suffix=""):
    from_x = (weights[f"{name}.weight_ih{suffix}"] @ x + weights[f"{name}.bias_ih{suffix}"]).view(3, -1)
    from_h = (weights[f"{name}.weight_hh{suffix}"] @ h + weights[f"{name}.bias_hh{suffix}"]).view(3, -1)
    reset, update = torch.sigmoid(from_x[:2] + from_h[:2])
    return (1 - update) * torch.tanh(from_x[2] + reset * from_h[2]) + update * h


def stack(model, weights, name, inputs):
    states = [inputs.new_zeros(model.hidden)] * model.layers
    for x in inputs:
        for layer in range(model.layers):
            x = states[layer] = cell(weights, f"{name}.layers.{layer}", x, states[layer], "_l0")
    return states[-1]


def parallel(model, weights, rows):
    ids, features = rows[:, : model.embedding], rows[:, -model.feature_width :] * model.feature_width**0.5
    single = {"id": ids, "features": features, "concatenated": torch.cat([ids, features], 1)}
    first = stack(model, weights, "subnets.0", single.get(model.subnets, ids))
    if model.subnets in single:
        return first
    second = stack(model, weights, "subnets.1", features)
    joined = {"parallel": [first, second], "shared": [first + second], "interaction": [first, first * second]}
    return torch.cat(joined[model.subnets])


def hierarchical(model, weights, sessions):
    user, state = sessions[0].new_zeros(model.hidden), None
    for inputs in sessions:
        user = user if state is None else cell(weights, "user", state, user)
        state = torch.tanh(weights["start.weight"] @ user + weights["start.bias"])
        for x in inputs:
            state = cell(weights, "session", torch.cat([x, user]) if model.user_state == "all" else x, state)
    return state


def scores(model, weights, table, sessions):
    """Of every item, after the last of a user's `sessions`."""
    embeddings = table[:, : model.embedding]
    context = {
        "gru": lambda: stack(model, weights, "stack", embeddings[sessions[-1]]),
        "parallel": lambda: parallel(model, weights, table[sessions[-1]]),
        "hierarchical": lambda: hierarchical(model, weights, [embeddings[session] for session in sessions]),
        "mean": lambda: embeddings[sessions[-1][-model.history :]].mean(0) * weights["scale"],
    }[model.encoder]()
    if model.decoder == "fully-connected":
        last = model.embedding + len(context)
        return table[:, model.embedding : last] @ context + table[:, last]
    query = weights["decoder.weight"] @ context if model.decoder == "bilinear" else context
    if model.cosine_scale:
        return model.cosine_scale * normalize(embeddings) @ normalize(query, dim=0)
    return embeddings @ query + table[:, model.embedding]
