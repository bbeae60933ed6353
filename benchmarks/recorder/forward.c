// One forward pass of SmolLM2-1.7B for many sequences at once, on AVX-512 with VNNI and BF16.
// Products are llama.cpp's: the file's quantised weights times inputs rounded to 8 bits, in blocks of 32.
// Attention is in bfloat16. A token's result does not depend on which others share its pass.

#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { LAYERS = 24, HEADS = 32, HEAD = 64, WIDTH = 2048, HIDDEN = 8192, VOCABULARY = 49152, CONTEXT = 8192 };
enum { MOST_ROWS = 516, ROWS = 6 };  // tokens in a pass, and how many of them fit in the registers
enum { BLOCK = 32 };                 // values that share a scale, and tokens in a page of the cache
enum { PAD = 16 };                   // keeps the rows of a matrix out of each other's cache sets

#define ALIGNED __attribute__((aligned(64)))
#define INLINE static inline __attribute__((always_inline))
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
// Makes the number of rows a constant, so that the sums stay in registers.
#define WITH_ROWS(count, call) switch (count) { \
    case 1: call(1); break; case 2: call(2); break; case 3: call(3); break; \
    case 4: call(4); break; case 5: call(5); break; default: call(6); }

// Weights are stored unsigned, and `offsets` takes their zero point (8 or 128) back out of a sum.
typedef struct { int32_t quads[8], offsets[2]; float scale; } Rounded;
// Pairs of bfloat16 along the axis that is summed over: two dimensions of a key, two tokens of a value.
typedef struct { uint32_t keys[HEAD / 2][BLOCK], values[BLOCK / 2][HEAD]; } Page;
typedef struct { const __m512i *qkv, *out, *gate_up, *down; const float *attention_norm, *ffn_norm; } Layer;

typedef struct {
    Layer layers[LAYERS];
    const __m512i *output;
    const float *output_norm;
    const float *rotations;  // [position][cos, sin][HEAD], with the sign of the rotation in the sines
    Page *cache;             // [layer][head][page]
    int64_t pages;
} Weights;

typedef struct {
    int64_t row, count, position;  // its new tokens: where in the pass, how many, where in the sequence
    const int32_t *pages;
} Sequence;

static float residual[MOST_ROWS][WIDTH + PAD] ALIGNED, qkv[MOST_ROWS][3 * WIDTH + PAD] ALIGNED;
static Rounded input[MOST_ROWS / ROWS][WIDTH / BLOCK][ROWS], hidden[MOST_ROWS / ROWS][HIDDEN / BLOCK][ROWS];

INLINE void round_into(Rounded *to, __m512 low, __m512 high) {
    float largest = _mm512_reduce_max_ps(_mm512_max_ps(_mm512_abs_ps(low), _mm512_abs_ps(high)));
    float factor = largest > 1e-20f ? 127 / largest : 0;
    __m512i first = _mm512_cvtps_epi32(low * factor), second = _mm512_cvtps_epi32(high * factor);
    _mm_storeu_si128((__m128i *)to->quads, _mm512_cvtepi32_epi8(first));
    _mm_storeu_si128((__m128i *)to->quads + 1, _mm512_cvtepi32_epi8(second));
    int sum = _mm512_reduce_add_epi32(_mm512_add_epi32(first, second));
    to->offsets[0] = -8 * sum, to->offsets[1] = -128 * sum, to->scale = largest / 127;
}

INLINE __m512 exponential(__m512 x) {
    x = _mm512_min_ps(_mm512_max_ps(x, _mm512_set1_ps(-80)), _mm512_set1_ps(80)) * 1.44269504f;
    __m512 whole = _mm512_roundscale_ps(x, 0), f = x - whole;
    __m512 power = 1 + f * (0.69314718f + f * (0.24022651f + f * (0.05550411f + f * (0.00961813f + f * 0.00133336f))));
    return _mm512_scalef_ps(power, whole);
}

static void normalise(const float *gain, int rows, const int32_t *chosen) {
#pragma omp for
    for (int row = 0; row < rows; row++) {
        const __m512 *x = (const __m512 *)residual[chosen ? chosen[row] : row];
        const __m512_u *gains = (const __m512_u *)gain;
        __m512 squares = {0};
        for (int i = 0; i < WIDTH / 16; i++) squares += x[i] * x[i];
        float scale = 1 / sqrtf(_mm512_reduce_add_ps(squares) / WIDTH + 1e-5f);
        for (int i = 0; i < WIDTH / 16; i += 2)
            round_into(&input[row / ROWS][i / 2][row % ROWS], x[i] * scale * gains[i], x[i + 1] * scale * gains[i + 1]);
    }
}

// A panel is 32 outputs. Each of its blocks is 32 half-precision scales, then `bits` * 2 vectors of weights.
// At 4 bits a byte holds one weight of each half of the panel; the upper one is used in place, 16 times too large.
INLINE void dot(int rows, int bits, const Rounded *x, const __m512i *w, int blocks, const __m512i *ahead, int lines, __m512 (*result)[2]) {
    __m512 sums[ROWS][2] = {0};
    const __m512i nibble = _mm512_set1_epi8(15);
    for (int block = 0; block < blocks; block++, x += ROWS, w += 1 + 2 * bits) {
        __m512i whole[ROWS][2];
        EACH(row, rows) EACH(half, 2) whole[row][half] = _mm512_set1_epi32(x[row].offsets[bits == 8 || half]);
        EACH(quad, 8) {
            __m512i low = bits == 4 ? _mm512_and_si512(nibble, w[1 + quad]) : w[1 + 2 * quad];
            __m512i high = bits == 4 ? _mm512_andnot_si512(nibble, w[1 + quad]) : w[2 + 2 * quad];
            EACH(row, rows) {
                __m512i four = _mm512_set1_epi32(x[row].quads[quad]);
                // In assembly, because GCC 12 reorders the intrinsic until the sums spill.
                asm volatile("vpdpbusd %4, %2, %0; vpdpbusd %4, %3, %1" : "+&v"(whole[row][0]), "+&v"(whole[row][1]) : "v"(low), "v"(high), "v"(four));
            }
        }
        EACH(half, 2) {
            __m512 scales = _mm512_cvtph_ps(_mm256_load_si256((const __m256i *)w + half));
            EACH(row, rows) sums[row][half] += _mm512_cvtepi32_ps(whole[row][half]) * (scales * x[row].scale);
        }
        for (int line = 0; line < lines; line++) _mm_prefetch(ahead++, _MM_HINT_T1);
    }
    EACH(row, rows) result[row][0] = sums[row][0], result[row][1] = sums[row][1] * (bits == 4 ? 0.0625f : 1);
}

typedef enum { STORE, ADD, GATE } Ending;  // GATE: panels of gates and of their inputs alternate, and fill `hidden`

INLINE void multiply(const Rounded *x, int rows, int depth, const __m512i *weights, int bits, int columns, Ending ending, float *result, int stride) {
    int blocks = depth / BLOCK, size = blocks * (1 + 2 * bits), tiles = (rows + ROWS - 1) / ROWS, lines = (2 * bits + tiles) / tiles;
#pragma omp for schedule(guided, 2)
    for (int pair = 0; pair < columns / 64; pair++) {
        __m512 gates[MOST_ROWS][2], sums[ROWS][2];
        for (int panel = 2 * pair; panel < 2 * pair + 2; panel++) {
            const __m512i *w = weights + (int64_t)panel * size;
            for (int first = 0, fetched = 0; first < rows; first += ROWS, fetched += blocks * lines) {
#define DOT(n) dot(n, bits, x + first * blocks, w, blocks, w + size + fetched, fetched < size ? lines : 0, sums)
                WITH_ROWS(rows - first, DOT)
                for (int row = first; row < rows && row < first + ROWS; row++) {
                    __m512 *sum = sums[row - first], *gate = gates[row];
                    if (ending != GATE) {
                        __m512 *to = (__m512 *)(result + (int64_t)row * stride + 32 * panel);
                        EACH(half, 2) to[half] = ending == ADD ? _mm512_add_ps(to[half], sum[half]) : sum[half];
                    } else if (panel % 2 == 0) {
                        EACH(half, 2) gate[half] = sum[half] / (1 + exponential(-sum[half]));
                    } else {
                        round_into(&hidden[first / ROWS][pair][row - first], gate[0] * sum[0], gate[1] * sum[1]);
                    }
                }
            }
        }
    }
}

INLINE __m256i narrow(__m512 x) { return (__m256i)_mm512_cvtneps_pbh(x); }

INLINE __m512 add_pairs(__m512 sum, const uint32_t *pairs, uint32_t pair) {
    return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_load_si512(pairs), (__m512bh)_mm512_set1_epi32(pair));
}

INLINE __m512 rotated(const Weights *model, const float *head, int position, int i) {
    const float *angles = model->rotations + position * 2 * HEAD + i;
    __m512 x = _mm512_load_ps(head + i);
    return x * _mm512_loadu_ps(angles) + _mm512_permute_ps(x, 0xB1) * _mm512_loadu_ps(angles + HEAD);
}

static void remember(const Weights *model, Page *cache, int head, const Sequence *sequence) {
    for (int token = 0; token < sequence->count; token++) {
        int position = sequence->position + token, slot = position % BLOCK;
        Page *page = cache + sequence->pages[position / BLOCK];
        const float *key = qkv[sequence->row + token] + WIDTH + head * HEAD, *value = key + WIDTH;
        if (slot == 0) memset(page->values, 0, sizeof page->values);  // what the page's last owner left must not count
        for (int i = 0; i < HEAD; i += 16) {
            uint32_t pairs[8];
            _mm256_storeu_si256((__m256i *)pairs, narrow(rotated(model, key, position, i)));
            for (int pair = 0; pair < 8; pair++) page->keys[i / 2 + pair][slot] = pairs[pair];
            __m512i spread = _mm512_cvtepu16_epi32(narrow(_mm512_load_ps(value + i)));
            _mm512_mask_storeu_epi16(page->values[slot / 2] + i, 0x55555555u << slot % 2, slot % 2 ? _mm512_slli_epi32(spread, 16) : spread);
        }
    }
}

INLINE int pages_of(int tokens) { return (tokens + BLOCK - 1) / BLOCK; }

// It waits on memory, so it fetches the pages of the sequence that comes `next`.
INLINE void attend(int rows, const Weights *model, const Page *cache, int head, const Sequence *sequence, int first, const Sequence *next) {
    float scores[ROWS][CONTEXT + PAD] ALIGNED, totals[ROWS];
    uint32_t queries[ROWS][HEAD / 2] ALIGNED, shares[ROWS][CONTEXT / 2 + PAD] ALIGNED;
    int position = sequence->position + first, pages = pages_of(position + rows), top_row = sequence->row + first;
    int next_pages = next ? pages_of(next->position + next->count) : 0;

    EACH(row, rows) EACH(i, 4)
        _mm256_store_si256((__m256i *)queries[row] + i, narrow(rotated(model, qkv[top_row + row] + head * HEAD, position + row, 16 * i) * 0.125f));
    for (int p = 0; p < pages; p++) {
        const Page *page = cache + sequence->pages[p], *ahead = p < next_pages ? cache + next->pages[p] : page;
        __m512 sums[ROWS][2] = {0};
        for (int pair = 0; pair < HEAD / 2; pair++) EACH(half, 2) {
            EACH(row, rows) sums[row][half] = add_pairs(sums[row][half], page->keys[pair] + 16 * half, queries[row][pair]);
            _mm_prefetch(ahead->keys[pair] + 16 * half, _MM_HINT_T1);
        }
        EACH(row, rows) EACH(half, 2) _mm512_store_ps(scores[row] + p * BLOCK + 16 * half, sums[row][half]);
    }
    for (int row = 0; row < rows; row++) {
        int seen = position + row + 1;
        for (int later = seen; later < pages * BLOCK; later++) scores[row][later] = -INFINITY;
        __m512 highest = _mm512_set1_ps(-INFINITY), total = {0};
        for (int i = 0; i < seen; i += 16) highest = _mm512_max_ps(highest, _mm512_load_ps(scores[row] + i));
        float top = _mm512_reduce_max_ps(highest);
        for (int i = 0; i < pages * BLOCK; i += BLOCK) {
            __m512 low = exponential(_mm512_load_ps(scores[row] + i) - top), high = exponential(_mm512_load_ps(scores[row] + i + 16) - top);
            total += low + high;
            _mm512_store_si512(shares[row] + i / 2, (__m512i)_mm512_cvtne2ps_pbh(high, low));
        }
        totals[row] = _mm512_reduce_add_ps(total);
    }
    __m512 sums[ROWS][4] = {0};
    for (int p = 0; p < pages; p++) {
        const Page *page = cache + sequence->pages[p], *ahead = p < next_pages ? cache + next->pages[p] : page;
        for (int pair = 0; pair < BLOCK / 2; pair++) EACH(i, 4) {
            EACH(row, rows) sums[row][i] = add_pairs(sums[row][i], page->values[pair] + 16 * i, shares[row][p * BLOCK / 2 + pair]);
            _mm_prefetch(ahead->values[pair] + 16 * i, _MM_HINT_T1);
        }
    }
    EACH(row, rows) EACH(half, 2) {
        Rounded *to = &input[(top_row + row) / ROWS][2 * head + half][(top_row + row) % ROWS];
        round_into(to, sums[row][2 * half] / totals[row], sums[row][2 * half + 1] / totals[row]);
    }
}

static void attention(const Weights *model, int layer, const Sequence *sequences, int count) {
#pragma omp for schedule(guided, 1)
    for (int head = 0; head < HEADS; head++) {
        Page *cache = model->cache + (layer * HEADS + head) * model->pages;
        for (const Sequence *sequence = sequences; sequence < sequences + count; sequence++) {
            remember(model, cache, head, sequence);
            for (int first = 0; first < sequence->count; first += ROWS) {
#define ATTEND(n) attend(n, model, cache, head, sequence, first, first == 0 && sequence + 1 < sequences + count ? sequence + 1 : NULL)
                WITH_ROWS(sequence->count - first, ATTEND)
            }
        }
    }
}

// `logits` gets a row for each of `wanted`.
void forward(const Weights *model, const float *embedded, int rows, const Sequence *sequences, int count,
             const int32_t *wanted, int wanted_count, float *logits) {
    for (int row = 0; row < rows; row++) memcpy(residual[row], embedded + row * WIDTH, 4 * WIDTH);
#pragma omp parallel
    {
        for (int number = 0; number < LAYERS; number++) {
            const Layer *layer = model->layers + number;
            normalise(layer->attention_norm, rows, NULL);
            multiply(input[0][0], rows, WIDTH, layer->qkv, 4, 3 * WIDTH, STORE, qkv[0], 3 * WIDTH + PAD);
            attention(model, number, sequences, count);
            multiply(input[0][0], rows, WIDTH, layer->out, 4, WIDTH, ADD, residual[0], WIDTH + PAD);
            normalise(layer->ffn_norm, rows, NULL);
            multiply(input[0][0], rows, WIDTH, layer->gate_up, 4, 2 * HIDDEN, GATE, NULL, 0);
            multiply(hidden[0][0], rows, HIDDEN, layer->down, 4, WIDTH, ADD, residual[0], WIDTH + PAD);
        }
        if (wanted_count) {
            normalise(model->output_norm, wanted_count, wanted);
            multiply(input[0][0], wanted_count, WIDTH, model->output, 8, VOCABULARY, STORE, logits, VOCABULARY + PAD);
        }
    }
}
