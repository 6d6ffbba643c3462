// cuRAND's host API. The values are those that NVIDIA's cuRAND 10.3.10 gave for the same calls, with a host generator.
#include "arrays.h"

using Handle = void *;

extern "C" {
int curandCreateGenerator(Handle *, int);
int curandCreateGeneratorHost(Handle *, int);
int curandDestroyGenerator(Handle);
int curandGetVersion(int *);
int curandGetProperty(int, int *);
int curandSetStream(Handle, cudaStream_t);
int curandSetPseudoRandomGeneratorSeed(Handle, unsigned long long);
int curandSetGeneratorOffset(Handle, unsigned long long);
int curandSetGeneratorOrdering(Handle, int);
int curandGenerateSeeds(Handle);
int curandGenerate(Handle, unsigned *, size_t);
int curandGenerateLongLong(Handle, unsigned long long *, size_t);
int curandGenerateUniform(Handle, float *, size_t);
int curandGenerateUniformDouble(Handle, double *, size_t);
int curandGenerateNormal(Handle, float *, size_t, float, float);
int curandGenerateNormalDouble(Handle, double *, size_t, double, double);
int curandGenerateLogNormal(Handle, float *, size_t, float, float);
int curandGenerateLogNormalDouble(Handle, double *, size_t, double, double);
}

enum Algorithm { DEFAULT = 100, XORWOW = 101, MRG32K3A = 121, PHILOX = 161 };
enum Ordering { LEGACY = 103, QUASIRANDOM = 201 };
enum Status { NOT_INITIALIZED = 101, TYPE_ERROR = 103, OUT_OF_RANGE = 104, LENGTH_NOT_MULTIPLE = 105 };

const unsigned XORWOW_START[] = {3179217846, 3955638199, 167591721};

struct Generator {
  Handle handle;
  bool is_on_host;

  Generator(Algorithm algorithm, bool is_on_host = false) : is_on_host(is_on_host) {
    OK((is_on_host ? curandCreateGeneratorHost : curandCreateGenerator)(&handle, algorithm));
  }
  ~Generator() { OK(curandDestroyGenerator(handle)); }

  // Generates so many numbers, and checks the last of them and that nothing follows it.
  template <class Element, class... Parameters>
  void ends_with(double wanted, int (*generate)(Handle, Element *, size_t, Parameters...), size_t count, Parameters... parameters) {
    Type type = std::is_integral_v<Element> ? S32 : sizeof(Element) == sizeof(float) ? F32 : F64;
    std::vector<Element> numbers(count + 1);
    size_t bytes = numbers.size() * sizeof(Element);
    Array array(type, count + 1);
    array.fill_with(0);
    OK(generate(handle, is_on_host ? numbers.data() : (Element *)array.device, count, parameters...));
    if (!is_on_host) OK(cudaMemcpy(numbers.data(), array.device, bytes, cudaMemcpyDeviceToHost));
    expect_near(type, numbers[count - 1], wanted, count - 1);
    EXPECT(numbers[count] == 0);
  }
};

// Each call goes on where the one before has ended. The long one gives every subsequence a further turn.
void check_sequence(Algorithm algorithm, std::vector<double> wanted) {
  for (bool is_on_host : {false, true}) {
    CHECKING("generator %d, on the host %d", algorithm, is_on_host);
    Generator generator(algorithm, is_on_host);
    OK(curandSetGeneratorOrdering(generator.handle, LEGACY));
    OK(curandSetPseudoRandomGeneratorSeed(generator.handle, 0x123456789abcdef));
    OK(curandSetGeneratorOffset(generator.handle, 1000003));
    generator.ends_with(wanted[0], curandGenerate, 3);
    generator.ends_with(wanted[1], curandGenerateUniform, 3);
    generator.ends_with(1 + 2 * wanted[2], curandGenerateNormal, 2, 1.0f, 2.0f);
    generator.ends_with(wanted[3], curandGenerateUniformDouble, 3);
    generator.ends_with(wanted[4], curandGenerateNormalDouble, 2, 0.0, 1.0);
    generator.ends_with(wanted[5], curandGenerateLogNormal, 2, 0.0f, 1.0f);
    generator.ends_with(wanted[6], curandGenerateLogNormalDouble, 2, 0.0, 1.0);
    generator.ends_with(wanted[7], curandGenerate, 300001);
    generator.ends_with(wanted[8], curandGenerateUniformDouble, 1);
    // A new seed does not take the offset back.
    OK(curandSetPseudoRandomGeneratorSeed(generator.handle, 5));
    generator.ends_with(wanted[9], curandGenerate, 1);
  }
}

void sequences() {
  check_sequence(XORWOW, {2072308395, 0.85468006, -2.3147323, 0.16122579673962495, -0.16822368484533184, 0.68257773, 9.59914138365253,
                          1395666, 0.6923757566771156, 2865978411});
  check_sequence(PHILOX, {1003878960, 0.90390986, 0.017146921, 0.9147803391900886, 0.3694819785566272, 0.16447997, 0.3200549666041334,
                          2345061544, 0.25916824971228886, 893397131});
  Generator(DEFAULT).ends_with(XORWOW_START[2], curandGenerate, 3);
  Generator(PHILOX).ends_with(3159862348, curandGenerate, 3);
}

void capture() {
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));
  Generator generator(XORWOW);
  OK(curandSetStream(generator.handle, stream));
  OK(curandGenerateSeeds(generator.handle));
  Array numbers(S32, 3);
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(curandGenerate(generator.handle, (unsigned *)numbers.device, 3));
  OK(cudaStreamEndCapture(stream, &graph));
  numbers.check();
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph, 0));
  OK(cudaGraphLaunch(executable, stream));
  for (int index = 0; index < 3; index++) numbers[index] = int(XORWOW_START[index]);
  numbers.check();
}

void bad_arguments() {
  Generator generator(XORWOW, true);
  float floats[3];
  unsigned long long wide;
  Handle other;
  IS(curandGenerateNormal(generator.handle, floats, 3, 0, 1), LENGTH_NOT_MULTIPLE);
  IS(curandGenerateLongLong(generator.handle, &wide, 1), TYPE_ERROR);
  IS(curandSetGeneratorOrdering(generator.handle, QUASIRANDOM), OUT_OF_RANGE);
  IS(curandGenerateUniform(nullptr, floats, 1), NOT_INITIALIZED);
  IS(curandCreateGenerator(&other, 5), TYPE_ERROR);
  generator.ends_with(XORWOW_START[0], curandGenerate, 1);

  int version, major;
  OK(curandGetVersion(&version));
  OK(curandGetProperty(MAJOR_VERSION, &major));
  EXPECT(major == 10 && version / 1000 == 10);
}

void other_generator() {
  Handle handle;
  printf("%d\n", curandCreateGenerator(&handle, MRG32K3A));
}

int main(int argc, char **argv) {
  return run_scenario(argc, argv, {
      {"sequences", sequences}, {"capture", capture}, {"bad_arguments", bad_arguments}, {"other_generator", other_generator},
  });
}
