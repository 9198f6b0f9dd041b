// A rollout's step: a kernel before the network, one after it, and one after the environments.
// The twin is rollout.Stepper. Live tensors are [M, N, ...] and kept ones [M, T, N, ...].

// One block per member, and one thread per input. The first `features` of them are standardised.
__global__ void piece_sense(
    const Index* clock, Index steps, Index environments, Index observed, Index remembered, Index features,
    double clip, double epsilon, double* count, double* means, double* variances,
    const float* __restrict__ observation, const float* __restrict__ previous, const Flag* __restrict__ starts,
    float* __restrict__ inputs, float* __restrict__ kept_inputs, Flag* __restrict__ kept_starts
) {
    const Index member = blockIdx.x, first = member * environments, size = observed + remembered;
    const Index kept = (member * steps + *clock) * environments;
    const double seen = features ? count[member] + environments : 0.0;
    __syncthreads();
    if (features && threadIdx.x == 0) count[member] = seen;
    block_copy(kept_starts + kept, starts + first, environments);

    for (Index column = threadIdx.x; column < size; column += blockDim.x) {
        const auto sample = [&](Index row) { return observation[(first + row) * observed + column]; };
        double mean = 0.0, unit = 1.0;
        if (column < features) {
            const Index cell = member * features + column;
            const double before = means[cell];
            double shift = 0.0, spread = 0.0;
            for (Index row = 0; row < environments; ++row) shift += sample(row) - before;
            means[cell] = mean = before + shift / seen;
            for (Index row = 0; row < environments; ++row) spread += (sample(row) - before) * (sample(row) - mean);
            variances[cell] += (spread - environments * variances[cell]) / seen;
            unit = 1.0 / sqrt(variances[cell] + epsilon);
        }
        for (Index row = 0; row < environments; ++row) {
            float value = 0.0f;
            if (column < features) {
                value = clamped((sample(row) - mean) * unit, -clip, clip);
            } else if (column < observed) {
                value = sample(row);
            } else if (!starts[first + row]) {
                value = previous[(first + row) * remembered + column - observed];
            }
            inputs[(first + row) * size + column] = kept_inputs[(kept + row) * size + column] = value;
        }
    }
}

// One block per environment. With `parts`, the actions are integers.
__global__ void piece_choose(
    const Index* clock, Index steps, Index environments, Index hidden, Index size, Index remembered, Index parts,
    Index spread_stride, double gain, double limit, const Index* offsets, const float* spread,
    const float* __restrict__ noise, const Flag* __restrict__ mask,
    const float* __restrict__ states, const float* __restrict__ outputs,
    float* actions, float* memory, float* previous,
    Flag* kept_masks, float* kept_states, float* kept_outputs, float* kept_actions
) {
    const Index row = blockIdx.x, member = row / environments;
    const Index kept = (member * steps + *clock) * environments + row % environments;
    noise += kept * size;
    outputs += row * size;
    if (mask) mask += row * size;
    block_copy(memory + row * hidden, states + row * hidden, hidden);
    block_copy(kept_states + kept * hidden, states + row * hidden, hidden);
    block_copy(kept_outputs + kept * size, outputs, size);
    if (mask) block_copy(kept_masks + kept * size, mask, size);

    for (Index part = threadIdx.x; part < parts; part += blockDim.x) {
        const Index low = offsets[part], high = part + 1 < parts ? offsets[part + 1] : size;
        // The first legal action stands until one beats it, so even NaN cannot lead to an illegal one.
        Index best = -1;
        float top = 0.0f;
        for (Index column = low; column < high; ++column) {
            const float score = outputs[column] + noise[column];
            if ((!mask || mask[column]) && (best < 0 || score > top)) {
                best = column;
                top = score;
            }
        }
        if (best < 0) best = low;
        reinterpret_cast<Index*>(actions)[row * parts + part] = best - low;
        reinterpret_cast<Index*>(kept_actions)[kept * parts + part] = best - low;
        for (Index column = low; remembered && column < high; ++column) previous[row * size + column] = column == best;
    }
    for (Index column = threadIdx.x; !parts && column < size; column += blockDim.x) {
        const float deviation = expf(float(gain) * spread[member * spread_stride + column]);
        const float draw = outputs[column] + deviation * noise[column];
        const float action = isfinite(draw) ? draw : 0.0f;
        actions[row * size + column] = kept_actions[kept * size + column] = action;
        if (remembered) previous[row * size + column] = clamped(action, float(-limit), float(limit));
    }
}

// One block per environment.
__global__ void piece_record(
    Index time, Index steps, Index environments, Index observed, Index size,
    float* live_observation, Flag* live_mask, Flag* starts,
    float* kept_successors, float* kept_rewards, Flag* kept_terminated, Flag* kept_truncated,
    const float* observation, const float* successor, const float* reward,
    const Flag* terminated, const Flag* truncated, const Flag* mask
) {
    const Index row = blockIdx.x, kept = (row / environments * steps + time) * environments + row % environments;
    block_copy(live_observation + row * observed, observation + row * observed, observed);
    block_copy(kept_successors + kept * observed, successor + row * observed, observed);
    if (mask) block_copy(live_mask + row * size, mask + row * size, size);
    if (threadIdx.x != 0) return;
    kept_rewards[kept] = reward[row];
    kept_terminated[kept] = terminated[row];
    kept_truncated[kept] = truncated[row];
    starts[row] = terminated[row] | truncated[row];
}
