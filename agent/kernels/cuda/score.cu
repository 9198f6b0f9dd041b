// Log-probabilities and entropies of categorical actions, one thread per row. The twin is Categorical.score.

__global__ void piece_score_forward(
    Index members, Index rows, Index size, Index parts,
    const Index* __restrict__ offsets,  // [parts]
    const Flag* __restrict__ mask,      // [M, rows, size]
    const Index* __restrict__ actions,  // [M, rows, parts]
    double illegal,
    const float* __restrict__ outputs,  // [M, rows, size]
    float* __restrict__ log_probs, float* __restrict__ entropy,  // [M, rows]
    float* __restrict__ probabilities,
    float* __restrict__ slopes  // of the entropy, by each output
) {
    const Index row = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= members * rows) return;
    const auto logit = [&](Index cell) { return !mask || mask[cell] ? outputs[cell] : float(illegal); };
    float log_prob = 0.0f, spreads = 0.0f;
    for (Index part = 0; part < parts; ++part) {
        const Index low = row * size + offsets[part];
        const Index high = row * size + (part + 1 < parts ? offsets[part + 1] : size);
        const Index chosen = low + actions[row * parts + part];
        float top = logit(low), total = 0.0f, spread = 0.0f;
        for (Index cell = low + 1; cell < high; ++cell) top = fmaxf(top, logit(cell));
        for (Index cell = low; cell < high; ++cell) total += expf(logit(cell) - top);
        const float normalizer = logf(total);
        for (Index cell = low; cell < high; ++cell) {
            const float logarithm = logit(cell) - top - normalizer;
            spread -= expf(logarithm) * logarithm;
            if (cell == chosen) log_prob += logarithm;
        }
        for (Index cell = low; cell < high; ++cell) {
            const float logarithm = logit(cell) - top - normalizer, probability = expf(logarithm);
            probabilities[cell] = probability;
            slopes[cell] = -probability * (logarithm + spread);
        }
        spreads += spread;
    }
    log_probs[row] = log_prob;
    entropy[row] = spreads;
}

__global__ void piece_score_backward(
    Index members, Index rows, Index size, Index parts,
    const Index* __restrict__ offsets, const Flag* __restrict__ mask, const Index* __restrict__ actions,
    const float* __restrict__ to_log_probs, const float* __restrict__ to_entropy,
    const float* __restrict__ probabilities, const float* __restrict__ slopes,
    float* __restrict__ gradients
) {
    const Index row = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= members * rows) return;
    for (Index part = 0; part < parts; ++part) {
        const Index chosen = offsets[part] + actions[row * parts + part];
        const Index end = part + 1 < parts ? offsets[part + 1] : size;
        for (Index column = offsets[part]; column < end; ++column) {
            const Index cell = row * size + column;
            const float slope = (column == chosen ? 1.0f : 0.0f) - probabilities[cell];
            const float gradient = to_log_probs[row] * slope + to_entropy[row] * slopes[cell];
            gradients[cell] = !mask || mask[cell] ? gradient : 0.0f;
        }
    }
}
