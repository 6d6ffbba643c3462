// Potentials and forces between charged particles in neighbouring boxes, in double precision.
#include "harness.h"
using namespace bench;

constexpr int PER_BOX = 100, BLOCK = 128, FIELD_VALUES = 4;
constexpr double SCREENING = 0.5;

struct Size {
    int nx, ny, nz;
};
constexpr Size SIZES[] = {{3, 2, 1}, {4, 3, 3}, {8, 8, 8}};

struct Particle {
    double x, y, z, charge;
};
struct Field {
    double potential, x, y, z;
};
struct Neighbours {
    int count, boxes[27];
};

struct Input : Size {
    int boxes = nx * ny * nz;
    Host<Particle> particles = generate<Particle>(boxes * PER_BOX, [this](int i) {
        int3 box = place(i / PER_BOX);
        return Particle{box.x + random_between(1, i, 0, 1), box.y + random_between(2, i, 0, 1),
                        box.z + random_between(3, i, 0, 1), random_between(4, i, -1, 1)};
    });
    Host<Neighbours> neighbours = generate<Neighbours>(boxes, [this](int box) {
        Neighbours near = {};
        for (int other = 0; other < boxes; other++) {
            int3 a = place(box), b = place(other);
            if (abs(a.x - b.x) <= 1 && abs(a.y - b.y) <= 1 && abs(a.z - b.z) <= 1)
                near.boxes[near.count++] = other;
        }
        return near;
    });
    int3 place(int box) const { return {box % nx, box / nx % ny, box / nx / ny}; }
};

__host__ __device__ inline void add_box(Field &field, const Particle &self, const Particle *box,
                                        double screening) {
    for (int i = 0; i < PER_BOX; i++) {
        double dx = self.x - box[i].x, dy = self.y - box[i].y, dz = self.z - box[i].z;
        double potential = box[i].charge * exp(-screening * (dx * dx + dy * dy + dz * dz));
        double force = 2 * screening * potential;
        field.potential += potential;
        field.x += force * dx;
        field.y += force * dy;
        field.z += force * dz;
    }
}

__host__ __device__ inline void store(double *fields, int particle, const Field &field) {
    double *to = fields + particle * FIELD_VALUES;
    to[0] = field.potential;
    to[1] = field.x;
    to[2] = field.y;
    to[3] = field.z;
}

__global__ void interact(const Particle *particles, const Neighbours *neighbours, double *fields,
                         double screening) {
    __shared__ Particle other[PER_BOX];
    bool active = threadIdx.x < PER_BOX;
    int particle = blockIdx.x * PER_BOX + threadIdx.x;
    const Neighbours &near = neighbours[blockIdx.x];

    Particle self = active ? particles[particle] : Particle{};
    Field field = {};
    for (int n = 0; n < near.count; n++) {
        if (active) other[threadIdx.x] = particles[near.boxes[n] * PER_BOX + threadIdx.x];
        __syncthreads();
        if (active) add_box(field, self, other, screening);
        __syncthreads();
    }
    if (active) store(fields, particle, field);
}

static Host<double> on_gpu(const Input &in) {
    Device<Particle> particles(in.particles);
    Device<Neighbours> neighbours(in.neighbours);
    Device<double> fields(in.particles.size() * FIELD_VALUES);
    interact<<<in.boxes, BLOCK>>>(particles, neighbours, fields, SCREENING);
    return fields.download();
}

static Host<double> on_cpu(const Input &in) {
    Host<double> fields(in.particles.size() * FIELD_VALUES);
#pragma omp parallel for schedule(dynamic, PER_BOX)
    for (int particle = 0; particle < in.boxes * PER_BOX; particle++) {
        const Neighbours &near = in.neighbours[particle / PER_BOX];
        Field field = {};
        for (int n = 0; n < near.count; n++)
            add_box(field, in.particles[particle], &in.particles[near.boxes[n] * PER_BOX], SCREENING);
        store(fields.data(), particle, field);
    }
    return fields;
}

int main(int argc, char **argv) { return run(argc, argv, SIZES, on_gpu, on_cpu, {1e-11}); }
