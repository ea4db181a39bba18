#include "engines/native/program.h"

#include "engines/native/backends/host/stages.h"
#include "engines/native/workers.h"

#include <limits.h>

enum { TASK_COST = 2 }; /* of fetching the matrices for a tile, in items */

static void *place_totals(const omt_graph *g, omt_memory *scratch) {
    omt_setup *setup = g->setup;
    double *totals = omt_memory_reserve(scratch, 2 * (size_t)setup->structures, sizeof *totals);
    for (size_t i = 0; totals && i < (size_t)setup->structures; i++) {
        totals[2 * i] = setup->charges ? setup->charges[i] : g->default_charge;
        totals[2 * i + 1] = setup->multiplicities ? setup->multiplicities[i] - 1 : 0;
    }
    return omt_place_numbers(setup, totals, 2 * (size_t)setup->structures);
}

/* Of a kernel whose tiles have `tile` items, or of the first dimension of its grid. */
static int count_tasks(const omt_program *self, const omt_kernel *kernel, int items, int tile) {
    const int own = self->schedule.nodes[kernel->first].tasks[0];
    if (own > 0)
        return own;
    if (!kernel->by_element)
        return (items - 1) / tile + 1;
    return kernel->kind == OMT_TILE_KERNEL ? self->element_tiles : self->job.wide_tile_count;
}

static bool is_wide(const omt_program *self, int index) {
    return self->schedule.nodes[self->schedule.kernels[index].first].step.kind ==
           OMT_OP_wide_product;
}

/* A GPU's wide products share these arrays. */
static void place_for_wide_products(omt_program *self, omt_memory *scratch) {
    omt_setup *setup = self->setup;
    omt_job *job = &self->job;
    size_t warps = 0;
    size_t sums = 0;
    for (int index = 0; index < self->schedule.kernel_count; index++) {
        const omt_kernel *kernel = &self->schedule.kernels[index];
        const omt_kernel_plan *plan = &self->plans[index];
        if (is_wide(self, index) && kernel->by_element && !job->wide_tiles)
            job->wide_tiles = omt_place_tiles(setup, scratch, plan->tile, &job->wide_tile_count);
        if (!plan->has_pieces)
            continue;
        const size_t own = (size_t)count_tasks(self, kernel, setup->atoms, plan->tile) *
                           plan->slices * plan->warps;
        warps = own > warps ? own : warps;
        sums = own * OMT_STRIP * plan->chunk > sums ? own * OMT_STRIP * plan->chunk : sums;
    }
    if (warps == 0)
        return;
    const unsigned *zeros = omt_memory_reserve(scratch, warps, sizeof *zeros);
    job->finished_pieces = omt_memory_copy(&setup->arrays, zeros, warps, sizeof *zeros);
    job->piece_sums = omt_memory_reserve(&setup->arrays, sums, omt_dtype_size(setup->dtype));
}

static omt_status place_job(omt_program *self, omt_graph *g) {
    omt_setup *setup = self->setup;
    omt_memory *arrays = &setup->arrays;
    omt_job *job = &self->job;
    const size_t atoms = (size_t)setup->atoms;
    const unsigned zero = 0;
    *job = g->job;
    job->species_of = omt_memory_copy(arrays, setup->species_of, atoms, sizeof(int));
    job->species_count = setup->species_count;
    job->structures = setup->structures;
    job->totals = place_totals(g, &g->scratch);
    job->constants = omt_memory_copy(arrays, g->constants, atoms, sizeof(double));
    job->weights = omt_place_numbers(setup, g->weights, g->weight_count);
    job->atom_values = omt_memory_reserve(arrays, atoms * self->schedule.atom_stride,
                                          omt_dtype_size(setup->dtype));
    job->finished_blocks = omt_memory_copy(arrays, &zero, 1, sizeof zero);
    job->block_energies = omt_memory_reserve(arrays, atoms, sizeof(double));
    if (setup->gpu)
        place_for_wide_products(self, &g->scratch);
    int **cells[] = {&job->cells.ends, &job->cells.sites, &job->cells.unsorted, &job->cells.cell_of,
                     &job->cells.arrivals};
    for (size_t i = 0; g->cell_size > 0 && i < sizeof cells / sizeof *cells; i++)
        *cells[i] = omt_memory_reserve(arrays, atoms, sizeof(int));
    if (g->output_count > 0) {
        job->report = omt_memory_reserve(arrays, atoms, sizeof(double));
        setup->extra_name = g->output_name;
        setup->extra = (omt_array){job->report, OMT_FLOAT64, !g->has_one_number, {setup->atoms}};
    }
    if (self->element_tile > 0)
        job->element_tiles =
            omt_place_tiles(setup, &g->scratch, self->element_tile, &self->element_tiles);
    OMT_TRY(g->scratch.status);
    return arrays->status;
}

static omt_status prepare_gpu(omt_program *self, omt_error *error) {
    omt_setup *setup = self->setup;
    const omt_schedule *schedule = &self->schedule;
    const size_t count = (size_t)schedule->kernel_count;
    self->plans = omt_memory_reserve(&setup->host, count, sizeof *self->plans);
    self->kernels = omt_memory_reserve(&setup->host, count, sizeof *self->kernels);
    self->twins = omt_memory_reserve(&setup->host, count, sizeof *self->twins);
    OMT_TRY(setup->host.status);
    omt_find_twins(schedule, self->twins);
    OMT_TRY(omt_plan_kernels(setup, schedule, self->plans, error));
    for (size_t kernel = 0; kernel < count; kernel++)
        if (schedule->kernels[kernel].by_element && !is_wide(self, (int)kernel))
            self->element_tile = self->plans[kernel].tile;
    return OMT_OK;
}

/* The tile that gives the busiest worker least to do. A larger one fetches each matrix less often,
 * and a smaller one shares the items more evenly. */
static int choose_host_tile(const omt_setup *setup, int items) {
    int best = 0;
    long least = LONG_MAX;
    for (int tile = OMT_LARGEST_TILE; tile > 0; tile -= OMT_HOST_TILE) {
        const long rounds = (items - 1) / tile / setup->workers + 1;
        const long cost = rounds * (tile + TASK_COST);
        best = cost < least ? tile : best;
        least = cost < least ? cost : least;
    }
    return best;
}

static omt_status prepare_host(omt_program *self) {
    omt_setup *setup = self->setup;
    const omt_schedule *schedule = &self->schedule;
    size_t numbers = OMT_LANES;
    for (const omt_kernel *kernel = schedule->kernels;
         kernel < schedule->kernels + schedule->kernel_count; kernel++) {
        const size_t wanted = (size_t)OMT_LARGEST_TILE * kernel->scratch +
                              schedule->nodes[kernel->first].host_scratch;
        numbers = wanted > numbers ? wanted : numbers;
        /* The elements' last tiles are uneven, so each worker needs several. */
        if (kernel->by_element)
            self->element_tile =
                choose_host_tile(setup, (setup->atoms - 1) / (setup->workers > 1 ? 4 : 1) + 1);
    }
    self->scratch_bytes = numbers * omt_dtype_size(setup->dtype);
    self->scratch = omt_memory_reserve(&setup->host, (size_t)setup->workers, self->scratch_bytes);
    return setup->host.status;
}

static omt_status compose(omt_program *self, omt_graph *g, void (*build)(omt_graph *),
                          omt_error *error) {
    omt_setup *setup = self->setup;
    omt_take_row(g, "atomic_numbers", setup->portable->elements);
    build(g);
    omt_add_d3(g);
    OMT_TRY(omt_reader_finish(&g->reader));
    OMT_TRY(setup->host.status);
    OMT_TRY(setup->arrays.status);
    omt_differentiate(g);
    OMT_TRY(omt_make_schedule(g, &self->schedule));
    OMT_TRY(setup->gpu ? prepare_gpu(self, error) : prepare_host(self));
    return place_job(self, g);
}

omt_status omt_program_build(omt_program *self, omt_setup *setup, void (*build)(omt_graph *),
                             omt_error *error) {
    self->setup = setup;
    self->per_edge = (omt_memory){.gpu = setup->gpu, .stream = setup->stream};
    self->edge_room = -1;
    omt_graph *g = omt_graph_create(setup, error);
    if (!g)
        return OMT_OUT_OF_MEMORY(error);
    const omt_status status = compose(self, g, build, error);
    omt_graph_free(g);
    return status;
}

void omt_program_free(omt_program *self) {
    omt_memory_free(&self->per_edge);
}

omt_status omt_program_find_kernels(omt_program *self, void *module, omt_error *error) {
    for (int kernel = 0; kernel < self->schedule.kernel_count; kernel++) {
        char name[64] = "";
        omt_name_kernel(&self->schedule, self->twins[kernel].first, name, sizeof name);
        OMT_TRY(self->setup->gpu->find(module, name, self->plans[kernel].shared_bytes,
                                       &self->kernels[kernel], error));
    }
    return OMT_OK;
}

/* `edges` is how many the list has, or on a GPU can have. */
static int count_items(const omt_program *self, const omt_kernel *kernel, int edges) {
    return kernel->kind == OMT_STRUCTURE_KERNEL
               ? self->setup->structures
               : self->setup->atoms + (kernel->on_edges ? edges : 0);
}

/* How many blocks share one structure's atoms, so that each warp has few of them to write. */
static int count_sharers(const omt_program *self, int index) {
    const omt_kernel *kernel = &self->schedule.kernels[index];
    const omt_kernel_plan *plan = &self->plans[index];
    if (kernel->kind != OMT_STRUCTURE_KERNEL || !self->schedule.nodes[kernel->first].out[0])
        return 1;
    const int wanted = (self->setup->atoms / self->setup->structures - 1) / plan->warps + 1;
    const int room = self->setup->gpu->processors / plan->slices / self->setup->structures;
    return wanted <= room ? wanted : room > 1 ? room : 1;
}

static omt_status launch(const omt_program *self, int index, omt_error *error) {
    const omt_setup *setup = self->setup;
    const omt_kernel *kernel = &self->schedule.kernels[index];
    const omt_kernel_plan *plan = &self->plans[index];
    const int items = count_items(self, kernel, self->job.evaluation.rows.capacity);
    const int blocks = count_tasks(self, kernel, items, plan->tile) * count_sharers(self, index);
    omt_job job = self->job;
    omt_list_offsets(&self->schedule, self->twins, index, job.offsets);
    omt_launch launch = {
        .kernel = self->kernels[index],
        .blocks = {(unsigned)blocks, (unsigned)plan->slices},
        .threads = (unsigned)plan->warps * OMT_LANES,
        .shared_bytes = plan->shared_bytes,
        .argument = &job,
        .early = plan->starts_early,
    };
    if (is_wide(self, index)) { /* each block takes task after task */
        const long tasks = (long)blocks * plan->slices;
        const long places = (long)setup->gpu->processors * plan->resident;
        launch.blocks[0] = (unsigned)(tasks < places ? tasks : places);
        launch.blocks[1] = 1;
    }
    return setup->gpu->launch(&launch, setup->stream, error);
}

static void run_on_host(const omt_program *self, int index) {
    const omt_setup *setup = self->setup;
    const omt_kernel *kernel = &self->schedule.kernels[index];
    const int *grid = self->schedule.nodes[kernel->first].tasks;
    const int items = count_items(self, kernel, self->job.evaluation.rows.starts[setup->atoms]);
    const int tile = kernel->kind == OMT_STRUCTURE_KERNEL || grid[0] > 0 ? 1
                     : kernel->by_element                                ? self->element_tile
                     : kernel->kind == OMT_TILE_KERNEL ? choose_host_tile(setup, items)
                                                       : OMT_HOST_TILE / 2;
    const omt_host_stage work = {&self->job, kernel,        self->schedule.nodes, items,
                                 tile,       self->scratch, self->scratch_bytes};
    omt_task *task = setup->dtype == OMT_FLOAT64 ? omt_run_task_float64
                     : setup->avx512             ? omt_run_task_avx512
                                                 : omt_run_task_float32;
    omt_workers_run(task, count_tasks(self, kernel, items, tile) * (grid[0] > 0 ? grid[1] : 1),
                    &work, setup->workers);
}

static omt_status run(const omt_program *self, int first, int end, omt_error *error) {
    for (int kernel = first; kernel < end; kernel++) {
        if (self->setup->gpu)
            OMT_TRY(launch(self, kernel, error));
        else
            run_on_host(self, kernel);
    }
    return OMT_OK;
}

/* The first kernel that reads the external potential, or else the end of the forward pass. */
static int find_reader(const omt_schedule *schedule) {
    for (int kernel = 0; kernel < schedule->first_backward; kernel++)
        for (int n = schedule->kernels[kernel].first; n < schedule->kernels[kernel].end; n++)
            if (schedule->nodes[n].step.kind == OMT_OP_external_energy)
                return kernel;
    return schedule->first_backward;
}

omt_status omt_program_forward(omt_program *self, const omt_evaluation *evaluation,
                               bool awaits_branch, omt_error *error) {
    const omt_gpu *gpu = self->setup->gpu;
    const omt_rows *rows = &evaluation->rows;
    self->job.evaluation = *evaluation;
    if (self->schedule.edge_stride > 0 && rows->capacity != self->edge_room) {
        omt_memory_free(&self->per_edge);
        self->edge_room = -1;
        self->per_edge.error = error;
        self->job.edge_values =
            omt_memory_reserve(&self->per_edge, (size_t)rows->atoms + rows->capacity,
                               self->schedule.edge_stride * omt_dtype_size(self->setup->dtype));
        OMT_TRY(self->per_edge.status);
        self->edge_room = rows->capacity;
    }
    const int reader = find_reader(&self->schedule);
    OMT_TRY(run(self, 0, reader, error));
    if (gpu && awaits_branch)
        OMT_TRY(gpu->order(gpu, gpu->branch, self->setup->stream, error));
    OMT_TRY(run(self, reader, self->schedule.first_backward, error));
    if (gpu)
        return OMT_OK;
    *evaluation->energy = 0;
    for (int atom = 0; atom < rows->atoms; atom++)
        *evaluation->energy += evaluation->atom_energies[atom];
    return OMT_OK;
}

omt_status omt_program_backward(const omt_program *self, omt_error *error) {
    const omt_schedule *schedule = &self->schedule;
    return run(self, schedule->first_backward, schedule->kernel_count - schedule->outputs, error);
}

omt_status omt_program_report(const omt_program *self, omt_error *error) {
    const omt_schedule *schedule = &self->schedule;
    return run(self, schedule->kernel_count - schedule->outputs, schedule->kernel_count, error);
}
