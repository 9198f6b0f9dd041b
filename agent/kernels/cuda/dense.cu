// A dense layer for the few rows of one rollout step, with its bias and ReLU, in one launch.
// A block takes ROWS rows and COLUMNS columns. Its warps share out the depth, and then add up their parts.

constexpr int ROWS = 4, COLUMNS = 32, PARTS = BLOCK / COLUMNS;

__global__ void piece_dense(
    Index rows, Index depth, Index width, Index relu,
    const float* __restrict__ inputs,                       // [M, rows, depth]
    const float* __restrict__ weight, Index weight_stride,  // [M, depth, width]
    const float* __restrict__ bias, Index bias_stride,      // [M, width]
    float* __restrict__ outputs                             // [M, rows, width]
) {
    __shared__ float parts[PARTS][ROWS][COLUMNS];
    const Index across = (width + COLUMNS - 1) / COLUMNS, down = (rows + ROWS - 1) / ROWS;
    const Index member = blockIdx.x / (across * down), top = blockIdx.x / across % down * ROWS;
    const int lane = threadIdx.x % COLUMNS, part = threadIdx.x / COLUMNS;
    const Index column = blockIdx.x % across * COLUMNS + lane;

    float sums[ROWS] = {};
    if (column < width) {
#pragma unroll 8
        for (Index index = part; index < depth; index += PARTS) {
            const float factor = weight[member * weight_stride + index * width + column];
#pragma unroll
            for (int row = 0; row < ROWS; ++row) {
                if (top + row < rows) sums[row] += inputs[(member * rows + top + row) * depth + index] * factor;
            }
        }
    }
#pragma unroll
    for (int row = 0; row < ROWS; ++row) parts[part][row][lane] = sums[row];
    __syncthreads();

    const int row = part;
    if (row >= ROWS || top + row >= rows || column >= width) return;
    float sum = bias[member * bias_stride + column];
    for (int other = 0; other < PARTS; ++other) sum += parts[other][row][lane];
    outputs[(member * rows + top + row) * width + column] = relu && sum < 0.0f ? 0.0f : sum;
}
