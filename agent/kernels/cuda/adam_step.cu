// The clip and Adam in one pass over the weights. reference.py gives the equations.
// A block takes one of a member's `runs` equal runs of weights.

__global__ void adam_measure(Index runs, Index size, const float* __restrict__ gradients, double* __restrict__ squares) {
    const Index member = blockIdx.x / runs, run = blockIdx.x % runs, end = member * size + (run + 1) * size / runs;
    float sum = 0.0f;
    for (Index cell = member * size + run * size / runs + threadIdx.x; cell < end; cell += BLOCK) {
        sum += gradients[cell] * gradients[cell];
    }
    const double total = block_sum(sum);
    if (threadIdx.x == 0) squares[blockIdx.x] = total;
}

__global__ void adam_move(
    Index runs, Index size, const float* __restrict__ gradients, const double* __restrict__ squares,
    double first_beta, double second_beta, double epsilon,
    float* __restrict__ weights, float* __restrict__ first_moment, float* __restrict__ second_moment,
    const double* __restrict__ steps, Flag* frozen,
    const float* __restrict__ rates, const float* __restrict__ max_norms, float* __restrict__ norms
) {
    __shared__ float rate, correction;
    const Index member = blockIdx.x / runs, run = blockIdx.x % runs, end = member * size + (run + 1) * size / runs;
    if (threadIdx.x == 0) {
        rate = rates[member] / (1.0 - pow(first_beta, steps[member]));
        correction = 1.0 / (1.0 - pow(second_beta, steps[member]));
    }
    double square = 0.0;
    for (Index other = threadIdx.x; other < runs; other += BLOCK) square += squares[member * runs + other];
    const float norm = sqrtf(float(block_sum(square)));
    const bool stopped = !isfinite(norm) || frozen[member];
    if (run == 0 && threadIdx.x == 0) {
        norms[member] = norm;
        if (!isfinite(norm)) frozen[member] = 1;  // which no thread reads in that case
    }
    if (stopped || rates[member] == 0.0f) return;
    const float scale = fminf(max_norms[member] / (norm + 1e-6f), 1.0f);
    // A thread reads AHEAD cells before it writes any, so that it waits for memory once for all of them.
    constexpr int AHEAD = 4;
    for (Index top = member * size + run * size / runs + threadIdx.x; top < end; top += AHEAD * BLOCK) {
        struct { float gradient, first, second, weight; } cells[AHEAD];
#pragma unroll
        for (int index = 0; index < AHEAD; ++index) {
            const Index cell = top + index * BLOCK < end ? top + index * BLOCK : top;
            cells[index] = {gradients[cell], first_moment[cell], second_moment[cell], weights[cell]};
        }
#pragma unroll
        for (int index = 0; index < AHEAD; ++index) {
            const Index cell = top + index * BLOCK;
            if (cell >= end) break;
            auto [gradient, first, second, weight] = cells[index];
            gradient *= scale;
            first_moment[cell] = first += float(1.0 - first_beta) * (gradient - first);
            second_moment[cell] = second += float(1.0 - second_beta) * (gradient * gradient - second);
            weights[cell] = weight - rate * (first / (sqrtf(correction * second) + float(epsilon)));
        }
    }
}
