// Every head's λ-returns and the actor's advantages in one launch; reference.py gives the equations.
// One thread walks one trace backwards through time. Each (member, environment) has a trace per head,
// and one more for the actor: head 0 again, with its own λ.

// Steps read before any is used, so that the walk waits for memory once per chunk and not once per step.
constexpr int CHUNK = 16;

__global__ void lambda_returns(
    Index members, Index steps, Index environments, Index heads,
    const float* __restrict__ rewards,             // [M, T, N]
    const float* __restrict__ values,              // [M, T, N, K]
    const float* __restrict__ next_values,         // [M, T, N, K]
    const unsigned char* __restrict__ terminated,  // [M, T, N]
    const unsigned char* __restrict__ truncated,   // [M, T, N]
    const float* __restrict__ gamma,               // [M]
    const float* __restrict__ lambdas,             // [M, K]
    const float* __restrict__ gae_lambda,          // [M]
    float* __restrict__ targets,                   // [M, T, N, K]
    float* __restrict__ advantages                 // [M, T, N]
) {
    const Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    const Index sequence = thread / (heads + 1), member = sequence / environments;
    if (member >= members) return;
    const bool actor = thread % (heads + 1) == heads;
    const Index head = actor ? 0 : thread % (heads + 1);
    const Index first_row = member * steps * environments + sequence % environments;
    const float discount = gamma[member];
    const float decay = discount * (actor ? gae_lambda[member] : lambdas[member * heads + head]);

    float trace = 0.0f;
    for (Index last = steps - 1; last >= 0; last -= CHUNK) {
        float value[CHUNK], error[CHUNK];
        bool cut[CHUNK];
#pragma unroll
        for (int back = 0; back < CHUNK; ++back) {
            const Index step = last >= back ? last - back : 0;
            const Index row = first_row + step * environments;
            const float successor = next_values[row * heads + head];
            const unsigned char terminal = terminated[row];
            value[back] = values[row * heads + head];
            error[back] = rewards[row] + discount * (terminal ? 0.0f : successor) - value[back];
            cut[back] = (terminal | truncated[row]) != 0;
        }
#pragma unroll
        for (int back = 0; back < CHUNK; ++back) {
            if (last < back) break;
            const Index row = first_row + (last - back) * environments;
            trace = cut[back] || last - back == steps - 1 ? error[back] : error[back] + decay * trace;
            if (actor) {
                advantages[row] = trace;
            } else {
                targets[row * heads + head] = trace + value[back];
            }
        }
    }
}
