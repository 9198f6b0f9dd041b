// The GRU scan for any H. The weights do not fit one multiprocessor, so a launch covers one step and
// spreads them over the whole GPU. Compiled after gru_cell.cuh.
//
// A block covers some units of ROWS environments of one member. A warp's lanes always read neighbouring
// weights. gru_scan.py repeats these three sizes.

constexpr int LANES = 32, WARPS = 16, ROWS = 4;

struct Tile {
    Index member, environment;
    int unit, rows;
};

__device__ inline Tile tile_of_block(Index environments, int hidden, int units) {
    const unsigned across = (hidden + units - 1) / units, down = unsigned((environments + ROWS - 1) / ROWS);
    const Index environment = Index(blockIdx.x / across % down) * ROWS, left = environments - environment;
    return {blockIdx.x / across / down, environment, int(blockIdx.x % across) * units, left < ROWS ? int(left) : ROWS};
}

// Lanes are units; warps share out the sum over the previous state.
__global__ void __launch_bounds__(LANES * WARPS) wide_forward(
    Index step, Index steps, Index environments, Index hidden_size,
    const float* __restrict__ inputs, const float* __restrict__ first,
    const float* __restrict__ weight, Index weight_stride, const float* __restrict__ bias, Index bias_stride,
    const unsigned char* __restrict__ starts, float* states, float* __restrict__ saved
) {
    __shared__ float partial[WARPS][ROWS][3][LANES];
    const int hidden = int(hidden_size), warp = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const Tile tile = tile_of_block(environments, hidden, LANES);
    const int unit = tile.unit + lane;
    const Index row = (tile.member * steps + step) * environments + tile.environment;
    const float* previous = step == 0 ? first + (tile.member * environments + tile.environment) * hidden
                                      : states + (row - environments) * hidden;

    bool remembers[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) remembers[r] = r < tile.rows && !starts[row + r];
    float sums[ROWS][3] = {};
    if (unit < hidden) {
#pragma unroll 8
        for (int k = warp; k < hidden; k += WARPS) {
            const Projected w = read_projected(weight + tile.member * weight_stride, k, hidden, unit);
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                const float state = remembers[r] ? previous[r * hidden + k] : 0.0f;
                sums[r][0] += state * w.reset, sums[r][1] += state * w.update, sums[r][2] += state * w.candidate;
            }
        }
    }
#pragma unroll
    for (int cell = 0; cell < ROWS * 3; ++cell) partial[warp][cell / 3][cell % 3][lane] = sums[cell / 3][cell % 3];
    __syncthreads();

    const int r = warp;
    if (r >= tile.rows || unit >= hidden) return;
    Projected b = {};
    for (const auto& part : partial) {
        b.reset += part[r][0][lane], b.update += part[r][1][lane], b.candidate += part[r][2][lane];
    }
    const float state = starts[row + r] ? 0.0f : previous[r * hidden + unit];
    const Projected a = read_projected(inputs, row + r, hidden, unit);
    advance(state, a, b, bias[tile.member * bias_stride + unit], states, saved, row + r, hidden, unit);
}

// Warps are units; lanes share out the sum over the next step's gates. `step` runs from T − 1 down to −1,
// and until then first_gradient carries the part of the gradient that bypasses the weights.
__global__ void __launch_bounds__(LANES * WARPS) wide_backward(
    Index step, Index steps, Index environments, Index hidden_size,
    const float* __restrict__ state_gradients, const float* __restrict__ saved,
    const float* __restrict__ weight, Index weight_stride, const unsigned char* __restrict__ starts,
    float* __restrict__ input_gradients, float* product_gradients, float* __restrict__ first_gradient
) {
    __shared__ float partial[ROWS][WARPS][LANES + 1];  // padded against bank conflicts
    const int hidden = int(hidden_size), warp = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const Tile tile = tile_of_block(environments, hidden, WARPS);
    const Index next_row = (tile.member * steps + step + 1) * environments + tile.environment;
    const bool has_next = step + 1 < steps;

    float sums[ROWS] = {};
    if (has_next && tile.unit + warp < hidden) {
        const float* line = weight + tile.member * weight_stride + Index(tile.unit + warp) * 3 * hidden;
        const float* gates = product_gradients + next_row * 3 * hidden;
#pragma unroll 8
        for (int k = lane; k < 3 * hidden; k += LANES) {
            const float w = line[k];
#pragma unroll
            for (int r = 0; r < ROWS; ++r) sums[r] += w * (r < tile.rows ? gates[r * 3 * hidden + k] : 0.0f);
        }
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) partial[r][warp][lane] = sums[r];
    __syncthreads();

    const int r = threadIdx.x / WARPS, place = threadIdx.x % WARPS, unit = tile.unit + place;
    if (r >= tile.rows || unit >= hidden) return;
    float& bypass = first_gradient[(tile.member * environments + tile.environment + r) * hidden + unit];
    float carry = 0.0f;
    if (has_next && !starts[next_row + r]) {
        for (int k = 0; k < LANES; ++k) carry += partial[r][place][k];
        carry += bypass;
    }
    if (step < 0) {
        bypass = carry;
        return;
    }
    const Index row = next_row - environments + r;
    const Record record = read_record(saved, row, hidden, unit);
    const float total = state_gradients[row * hidden + unit] + carry;
    retreat(total, record, input_gradients, product_gradients, row, hidden, unit);
    bypass = total * record.update;
}
