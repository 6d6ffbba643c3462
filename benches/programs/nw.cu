// Needleman-Wunsch alignment of several sequences with one reference. Tiles of the score matrix are
// filled one anti-diagonal per launch, and so are the cells of a tile, between barriers.
// The result is the last row of each matrix.
#include "harness.h"
using namespace bench;

constexpr int TILE = 16, LETTERS = 24, GAP = 4;

struct Size {
    int length, sequences;
};
constexpr Size SIZES[] = {{448, 2}, {2048, 2}, {4096, 10}};

struct Input : Size {
    int width = length + 1, tiles = length / TILE;
    Host<uint8_t> reference = random_integers<uint8_t>(1, length, LETTERS);
    Host<uint8_t> queries = random_integers<uint8_t>(2, sequences *length, LETTERS);
    Host<int> similarity = generate<int>(
        LETTERS * LETTERS, [](int i) { return i / LETTERS == i % LETTERS ? 8 : random_below(3, i, 7) - 4; });
    Host<int> blank_scores() const {
        Host<int> scores(width * width);
        for (int i = 0; i < width; i++) scores[i] = scores[i * width] = -GAP * i;
        return scores;
    }
    int first_tile_row(int diagonal) const { return std::max(0, diagonal - tiles + 1); }
    int last_tile_row(int diagonal) const { return std::min(diagonal, tiles - 1); }
};

__global__ void fill_tiles(int *scores, const uint8_t *query, const uint8_t *reference, const int *similarity,
                           int width, int diagonal, int first_tile_row, int gap) {
    __shared__ int tile[TILE + 1][TILE + 1];
    __shared__ int match[TILE][TILE];
    int t = threadIdx.x, tile_row = first_tile_row + blockIdx.x;
    int top = tile_row * TILE, left = (diagonal - tile_row) * TILE;
    int *corner = scores + top * width + left;

    if (t == 0) tile[0][0] = corner[0];
    tile[0][t + 1] = corner[t + 1];
    tile[t + 1][0] = corner[(t + 1) * width];
    for (int row = 0; row < TILE; row++)
        match[row][t] = similarity[query[top + row] * LETTERS + reference[left + t]];
    __syncthreads();

    for (int wave = 0; wave < 2 * TILE - 1; wave++) {
        int row = wave - t;
        if (row >= 0 && row < TILE)
            tile[row + 1][t + 1] =
                max(tile[row][t] + match[row][t], max(tile[row][t + 1], tile[row + 1][t]) - gap);
        __syncthreads();
    }
    for (int row = 1; row <= TILE; row++) corner[row * width + t + 1] = tile[row][t + 1];
}

static Host<int> on_gpu(const Input &in) {
    Device<int> scores(in.blank_scores()), similarity(in.similarity);
    Device<uint8_t> reference(in.reference), queries(in.queries);
    Host<int> last_rows(in.sequences * in.width);
    for (int sequence = 0; sequence < in.sequences; sequence++) {
        for (int diagonal = 0; diagonal < 2 * in.tiles - 1; diagonal++) {
            int first = in.first_tile_row(diagonal), blocks = in.last_tile_row(diagonal) - first + 1;
            fill_tiles<<<blocks, TILE>>>(scores, queries + sequence * in.length, reference, similarity,
                                         in.width, diagonal, first, GAP);
        }
        scores.read(&last_rows[sequence * in.width], in.width, in.length * in.width);
    }
    return last_rows;
}

static Host<int> on_cpu(const Input &in) {
    Host<int> scores = in.blank_scores(), last_rows;
    const int width = in.width;
    for (int sequence = 0; sequence < in.sequences; sequence++) {
        const uint8_t *query = &in.queries[sequence * in.length];
        for (int diagonal = 0; diagonal < 2 * in.tiles - 1; diagonal++) {
#pragma omp parallel for
            for (int tile_row = in.first_tile_row(diagonal); tile_row <= in.last_tile_row(diagonal);
                 tile_row++) {
                int top = tile_row * TILE, left = (diagonal - tile_row) * TILE;
                for (int y = top; y < top + TILE; y++)
                    for (int x = left; x < left + TILE; x++) {
                        int *above = &scores[y * width + x], *beside = above + width;
                        int matched = above[0] + in.similarity[query[y] * LETTERS + in.reference[x]];
                        beside[1] = std::max(matched, std::max(above[1], beside[0]) - GAP);
                    }
            }
        }
        last_rows.insert(last_rows.end(), scores.end() - width, scores.end());
    }
    return last_rows;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu); }
