#include "engines/native/layout.h"

enum { LANES = OMT_LANES, STRIP = OMT_STRIP };

int omt_round_up(int count, int step) {
    return (count + step - 1) / step * step;
}

int omt_pad_channels(int channels) {
    return omt_round_up(channels, LANES);
}

/* A matrix is a strip of outputs after another. On the host a strip is [input, output]. */
size_t omt_matrix_index(const omt_setup *setup, size_t inputs, size_t input, size_t output) {
    const size_t strip = output / STRIP * STRIP * inputs;
    if (!setup->gpu)
        return strip + input * STRIP + output % STRIP;
    const size_t lane = output % STRIP / 2 * 4 + input % STRIP / 4;
    const size_t half = input % 4 / 2;
    return strip + input / STRIP * STRIP * STRIP + 4 * (half * LANES + lane) + input % 2 * 2 +
           output % 2;
}

/* Four consecutive outputs are two columns of one group of a strip, and two of its other. */
size_t omt_wide_index(const omt_setup *setup, size_t inputs, size_t outputs, size_t input,
                      size_t output) {
    if (!setup->gpu)
        return omt_matrix_index(setup, inputs, input, output);
    const size_t column =
        output / STRIP * STRIP + output % 4 / 2 * (STRIP / 2) + output % STRIP / 4 * 2 + output % 2;
    return (input / STRIP * outputs + column) * STRIP + input % STRIP;
}

void *omt_place_numbers(omt_setup *setup, const double *values, size_t count) {
    return omt_memory_convert(&setup->arrays, values, count, setup->dtype);
}

size_t omt_knot_index(const omt_setup *setup, size_t paths, size_t padded, size_t path,
                      size_t channel) {
    if (!setup->gpu)
        return path * padded + channel;
    const size_t packet = path < paths / 4 * 4 ? 4 : path < paths / 2 * 2 ? 2 : 1;
    return (channel / LANES * paths + path / packet * packet) * LANES + channel % LANES * packet +
           path % packet;
}

void *omt_place_splines(omt_setup *setup, omt_memory *scratch, const omt_splines *splines,
                        int tables, int paths, int channels) {
    const size_t rows = (size_t)tables * splines->knots * paths;
    const size_t padded = (size_t)omt_pad_channels(channels);
    const size_t size = omt_dtype_size(setup->dtype);
    const omt_array placed = {
        .data = omt_memory_reserve(setup->gpu ? scratch : &setup->arrays, rows * padded, size),
        .dtype = setup->dtype};
    for (size_t row = 0; placed.data && row < rows; row++)
        for (size_t channel = 0; channel < (size_t)channels; channel++) {
            const size_t path = row % paths;
            const size_t index = omt_knot_index(setup, paths, padded, path, channel);
            omt_array_set(&placed, (row - path) * padded + index,
                          splines->outputs[row * channels + channel]);
        }
    return setup->gpu ? omt_memory_copy(&setup->arrays, placed.data, rows * padded, size)
                      : placed.data;
}

const int *omt_place_tiles(omt_setup *setup, omt_memory *scratch, int size, int *tiles) {
    const size_t row = (size_t)size + 2;
    int *rows = omt_memory_reserve(scratch, (size_t)setup->atoms / size + setup->species_count,
                                   row * sizeof *rows);
    *tiles = 0;
    for (int species = 0; rows && species < setup->species_count; species++) {
        int *tile = NULL;
        for (int atom = 0; atom < setup->atoms; atom++) {
            if (setup->species_of[atom] != species)
                continue;
            if (!tile || tile[size] == size)
                tile = rows + row * (*tiles)++;
            for (int slot = tile[size]++; slot < size; slot++)
                tile[slot] = atom;
            tile[size + 1] = species;
        }
    }
    return omt_memory_copy(&setup->arrays, rows, row * *tiles, sizeof *rows);
}
