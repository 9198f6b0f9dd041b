// One unit of one row of the GRU scan; reference.py gives the equations and scan.py the kernels' arguments.
// A row is one (member, step, environment), counted in memory order. All sums have a fixed order.

constexpr int SAVED = 5;

struct Projected {
    float reset, update, candidate;
};

// What the forward pass leaves for the backward pass. `recalled` is b_n + bias.
struct Record {
    float state, reset, update, candidate, recalled;
};

__device__ inline Projected read_projected(const float* inputs, Index row, int hidden, int unit) {
    const float* at = inputs + row * 3 * hidden + unit;
    return {at[0], at[hidden], at[2 * hidden]};
}

__device__ inline void write_projected(float* out, Index row, int hidden, int unit, Projected value) {
    float* at = out + row * 3 * hidden + unit;
    at[0] = value.reset, at[hidden] = value.update, at[2 * hidden] = value.candidate;
}

__device__ inline Record read_record(const float* saved, Index row, int hidden, int unit) {
    const float* at = saved + row * SAVED * hidden + unit;
    return {at[0], at[hidden], at[2 * hidden], at[3 * hidden], at[4 * hidden]};
}

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// Writes and returns the next state.
__device__ inline float advance(
    float state, Projected a, Projected b, float bias, float* states, float* saved, Index row, int hidden, int unit
) {
    const float reset = sigmoid(a.reset + b.reset), update = sigmoid(a.update + b.update);
    const float recalled = b.candidate + bias, candidate = tanhf(a.candidate + reset * recalled);
    if (saved) {
        float* at = saved + row * SAVED * hidden + unit;
        at[0] = state, at[hidden] = reset, at[2 * hidden] = update;
        at[3 * hidden] = candidate, at[4 * hidden] = recalled;
    }
    return states[row * hidden + unit] = (1.0f - update) * candidate + update * state;
}

// From the gradient of the next state, writes those of a and b, and returns that of b.
__device__ inline Projected retreat(
    float total, Record step, float* input_gradients, float* product_gradients, Index row, int hidden, int unit
) {
    const float candidate = total * (1.0f - step.update) * (1.0f - step.candidate * step.candidate);
    const float update = total * (step.state - step.candidate) * step.update * (1.0f - step.update);
    const float reset = candidate * step.recalled * step.reset * (1.0f - step.reset);
    const Projected product = {reset, update, candidate * step.reset};
    write_projected(input_gradients, row, hidden, unit, {reset, update, candidate});
    write_projected(product_gradients, row, hidden, unit, product);
    return product;
}
