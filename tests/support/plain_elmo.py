"""ELMo straight from its equations: one sentence, one word and one gate at a time.

It shares only the weights with the package, and takes none of its shortcuts.
"""

import torch
import torch.nn.functional as F


def token_vector(model, word_id, char_ids):
    config, weights = model.config, dict(model.token_encoder.named_parameters())

    def linear(name, x):
        return weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]

    features = []
    if config.word_embedding_size:
        features.append(weights["word_embedding.weight"][word_id])
    if config.char_embedding_size:
        characters = weights["char_cnn.embedding.weight"][char_ids].T
        maps = [
            F.conv1d(characters, weights[f"{name}.weight"], weights[f"{name}.bias"])
            for name in (f"char_cnn.convolutions.{i}" for i in range(len(config.char_filters)))
        ]
        x = getattr(torch, config.char_activation)(torch.cat([m.max(dim=1).values for m in maps]))
        for i in range(config.num_highways):
            gate = linear(f"char_cnn.highways.{i}.gate", x).sigmoid()
            x = gate * linear(f"char_cnn.highways.{i}.transform", x).relu() + (1 - gate) * x
        features.append(x)
    x = torch.cat(features)
    return linear("projection", x) if config.token_projection else x


def read(config, stack, inputs, state=None):
    """One direction: each layer's [words, size], and its final hidden and cell [layers, width]."""
    layers, ends = [], []
    for depth, layer in enumerate(stack.layers):
        hidden, cell = inputs.new_zeros(config.projection_size), inputs.new_zeros(config.cell_size)
        if state is not None:
            hidden, cell = state[0][depth], state[1][depth]
        outputs = []
        for x in inputs:
            gates = layer.input_gates.weight @ x + layer.state_gates.weight @ hidden
            i, f, g, o = (gates + layer.input_gates.bias).chunk(4)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            if config.cell_clip:
                cell = cell.clamp(-config.cell_clip, config.cell_clip)
            hidden = o.sigmoid() * cell.tanh()
            if config.lstm_projection:
                hidden = layer.projection.weight @ hidden
                if config.projection_clip:
                    hidden = hidden.clamp(-config.projection_clip, config.projection_clip)
            outputs.append(hidden + x if config.skip_connections and depth else hidden)
        inputs = torch.stack(outputs)
        layers.append(inputs)
        ends.append((hidden, cell))
    return layers, [torch.stack(part) for part in zip(*ends, strict=True)]


def token_vectors(model, tokenizer, words):
    ids, spellings = tokenizer.convert_tokens_to_ids(words), torch.tensor(tokenizer.spell(words))
    return torch.stack([token_vector(model, *word) for word in zip(ids, spellings, strict=True)])


def embed(model, tokenizer, words, state=None):
    """All layers [layers, words and markers, width], and the state [2, layers, width] twice."""
    tokens = token_vectors(model, tokenizer, ["<S>", *words, "</S>"])
    starts = [None, None] if state is None else list(zip(*state, strict=True))
    ahead, ahead_end = read(model.config, model.bilm.forward_stack, tokens, starts[0])
    behind, behind_end = read(model.config, model.bilm.backward_stack, tokens.flip(0), starts[1])
    layers = [torch.cat([tokens, tokens], dim=1)]
    layers += [torch.cat([a, b.flip(0)], dim=1) for a, b in zip(ahead, behind, strict=True)]
    return torch.stack(layers), [torch.stack(p) for p in zip(ahead_end, behind_end, strict=True)]


def losses(language_model, tokenizer, lines, carry_state=False):
    """Each direction's loss for every target of these word lists: [2, targets]."""
    model = language_model.elmo
    directions = [
        (model.bilm.forward_stack, 0, [["<S>", *line, "</S>"] for line in lines]),
        (model.bilm.backward_stack, -1, [["</S>", *line[::-1], "<S>"] for line in lines[::-1]]),
    ]
    result = []
    for stack, softmax, texts in directions:
        output, state, parts = language_model.softmaxes[softmax].output, None, []
        for text in texts:
            tokens = token_vectors(model, tokenizer, text[:-1])
            layers, state = read(model.config, stack, tokens, state if carry_state else None)
            targets = torch.tensor(tokenizer.convert_tokens_to_ids(text[1:]))
            parts.append(F.cross_entropy(output(layers[-1]), targets, reduction="none"))
        result.append(torch.cat(parts))
    return torch.stack(result)
