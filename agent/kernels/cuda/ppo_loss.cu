// The loss, one block per member. It gives its value or, when handed the loss's gradient, its own.
// The twin is losses.ppo_loss.

constexpr int SHARED_STATISTICS = 4;  // those before each head's error

__global__ void piece_loss(
    Index rows, Index heads, double value_coef, double clip_range, Index clip_value,
    const float* log_probs, const float* entropy,  // [M, rows]
    const float* values,                           // [M, rows, K]
    const float* old_log_probs, const float* old_values, const float* targets, const float* advantages,
    const float* ld_weight, const float* entropy_coef,  // [M]
    float* loss, float* statistics,
    const float* to_loss, float* to_log_probs, float* to_entropy, float* to_values
) {
    const Index member = blockIdx.x, begin = member * rows + threadIdx.x, end = (member + 1) * rows;
    const float beta = ld_weight[member], share = (1.0f - beta) / heads, clip = clip_range;
    const float scale = to_loss ? to_loss[member] / rows : 0.0f;

    double sum = 0.0, squares = 0.0;
    for (Index row = begin; row < end; row += BLOCK) sum += advantages[row];
    const double mean = block_sum(sum) / rows;
    for (Index row = begin; row < end; row += BLOCK) squares += (advantages[row] - mean) * (advantages[row] - mean);
    const double unit = 1.0 / (sqrt(block_sum(squares) / rows) + 1e-8);

    double sums[SHARED_STATISTICS] = {}, critic = 0.0;
    for (Index row = begin; row < end; row += BLOCK) {
        const float advantage = (advantages[row] - mean) * unit;
        const float log_ratio = log_probs[row] - old_log_probs[row], ratio = expf(log_ratio);
        const float clipped = clamped(ratio, 1.0f - clip, 1.0f + clip);
        const bool held = clipped * advantage < ratio * advantage;
        sums[0] -= (held ? clipped : ratio) * advantage;
        sums[1] += entropy[row];
        sums[2] += ratio - 1.0f - log_ratio;
        sums[3] += ratio != clipped;
        if (to_loss) {
            // A product, so that an infinite ratio still spoils the gradient, as it does in autograd.
            to_log_probs[row] = -scale * (held ? 0.0f : advantage) * ratio;
            to_entropy[row] = -scale * entropy_coef[member];
        }
    }
    for (Index head = 0; head < heads; ++head) {
        double errors = 0.0;
        for (Index row = begin; row < end; row += BLOCK) {
            const Index cell = row * heads + head;
            const float gap = values[row * heads] - values[row * heads + heads - 1];
            const float change = values[cell] - old_values[cell];
            float error = values[cell] - targets[cell], slope = error;
            if (clip_value && fabsf(change) > clip) {
                const float limited = old_values[cell] + copysignf(clip, change) - targets[cell];
                if (fabsf(limited) > fabsf(error)) {
                    error = limited;
                    slope = 0.0f;
                }
            }
            errors += error * error;
            critic += share * error * error + (head == 0 ? beta * gap * gap : 0.0f);
            const float pull = (head == 0 ? gap : 0.0f) - (head == heads - 1 ? gap : 0.0f);
            if (to_loss) to_values[cell] = 2.0f * scale * float(value_coef) * (beta * pull + share * slope);
        }
        if (to_loss) continue;
        errors = block_sum(errors);
        if (threadIdx.x == 0) statistics[member * (SHARED_STATISTICS + heads) + SHARED_STATISTICS + head] = errors / rows;
    }
    if (to_loss) return;

    critic = block_sum(critic);
    for (int column = 0; column < SHARED_STATISTICS; ++column) {
        sums[column] = block_sum(sums[column]);
        if (threadIdx.x == 0) statistics[member * (SHARED_STATISTICS + heads) + column] = sums[column] / rows;
    }
    if (threadIdx.x == 0) loss[member] = (sums[0] - entropy_coef[member] * sums[1] + value_coef * critic) / rows;
}
