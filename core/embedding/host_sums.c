#include "core/embedding/host_sums.h"

#include <string.h>

static void list_sources(const omt_embedding_job *job, const omt_embedding_box *box,
                         omt_sphere *spheres) {
    const int count = omt_count_spheres(job);
    for (int k = 0; k < count; k++)
        spheres[k] = omt_sphere_at(job, box, k);
    *job->counts = 0;
    for (int row = job->first_source; row < job->rows; row++)
        for (int k = 0; k < count && job->charges[row] != 0; k++)
            if (omt_sphere_holds(&spheres[k], box, omt_position_of(job, row))) {
                job->sources[(*job->counts)++] = omt_source_at(job, row);
                break;
            }
}

void omt_sum_fields(const omt_embedding_job *job, omt_sphere *spheres) {
    const omt_embedding_box box = omt_box_of(job);
    list_sources(job, &box, spheres);
    for (int row = 0; row < job->num_receivers; row++) {
        double sums[4] = {0};
        for (int k = 0; k < *job->counts; k++)
            omt_add_field(job, &box, row, &job->sources[k], sums);
        omt_respond(job, row, sums);
    }
}

void omt_sum_embedded_energy(const omt_embedding_job *job) {
    double sum = 0;
    for (int row = 0; row < job->num_receivers; row++)
        sum += job->responses[row].energy;
    *job->energy = sum + omt_reals_get(job->model_energy, 0);
}

void omt_sum_embedded_forces(const omt_embedding_job *job) {
    const omt_embedding_box box = omt_box_of(job);
    memset(job->forces, 0, (size_t)3 * job->rows * sizeof *job->forces);
    for (int row = 0; row < job->num_receivers; row++)
        for (int k = 0; k < *job->counts; k++) {
            const omt_source *source = &job->sources[k];
            double force[3] = {0};
            omt_add_force(job, &box, row, source, 1, force);
            for (size_t axis = 0; axis < 3; axis++) {
                job->forces[3 * (size_t)row + axis] += force[axis];
                job->forces[3 * (size_t)source->row + axis] -= force[axis];
            }
        }
}
