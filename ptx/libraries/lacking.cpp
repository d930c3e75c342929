// Every public function of the libraries resolves here, since the real ones must never get a stand-in's
// handle. One that no other file defines says that it is lacking. The families make more names than exist.
#include <boost/preprocessor/seq/for_each.hpp>
#include <boost/preprocessor/variadic/to_seq.hpp>

#include "ptx/libraries/blas.hpp"

namespace {

int lacks(const char* name) {
  constexpr int internal_error_of_curand = 999;
  conformance::ptx::lacking(name);
  return std::string_view(name).starts_with("curand")
             ? internal_error_of_curand
             : conformance::ptx::libraries::blas::not_supported.value;
}

}  // namespace

#define ONE(name) \
  extern "C" [[gnu::visibility("default"), gnu::weak]] int name() { return lacks(#name); }
#define APPLY(unused, FORM, name) FORM(name)
#define EACH(FORM, ...) BOOST_PP_SEQ_FOR_EACH(APPLY, FORM, BOOST_PP_VARIADIC_TO_SEQ(__VA_ARGS__))

#define BLAS(name) ONE(cublas##name)
#define WIDTHS(name) BLAS(name) BLAS(name##_64)
#define VERSIONS(name) BLAS(name) WIDTHS(name##_v2)
#define SETTING(name) BLAS(Get##name) BLAS(Set##name)
#define TYPES(FORM, name) FORM(S##name) FORM(D##name) FORM(C##name) FORM(Z##name)
#define CLASSIC(name) TYPES(VERSIONS, name)
#define EXTENSION(name) TYPES(WIDTHS, name)
#define MIXED(types) WIDTHS(types##gemvBatched) WIDTHS(types##gemvStridedBatched)
#define XT(name) ONE(cublasXt##name)
#define TYPED_XT(name) TYPES(XT, name)
#define LT(name) ONE(cublasLt##name)
#define LT_DESCRIPTOR(name) \
  LT(name##Create) LT(name##Destroy) LT(name##Init_internal) LT(name##GetAttribute) LT(name##SetAttribute)
#define RAND(name) ONE(curand##name)

EACH(CLASSIC, asum, axpy, copy, dot, dotc, dotu, nrm2, rot, rotg, rotm, rotmg, scal, swap, gbmv, gemv, ger,
     gerc, geru, hbmv, hemv, her, her2, hpmv, hpr, hpr2, sbmv, spmv, spr, spr2, symv, syr, syr2, tbmv, tbsv,
     tpmv, tpsv, trmv, trsv, gemm, hemm, her2k, herk, symm, syr2k, syrk, trmm, trsm)
EACH(VERSIONS, Csrot, Csscal, Zdrot, Zdscal, Scasum, Scnrm2, Dzasum, Dznrm2, Isamax, Isamin, Idamax, Idamin,
     Icamax, Icamin, Izamax, Izamin)
EACH(EXTENSION, bdmm, dgmm, geam, gelsBatched, gemm3m, gemmBatched, gemmGroupedBatched, gemmStridedBatched,
     gemvBatched, gemvStridedBatched, geqrfBatched, getrfBatched, getriBatched, getrsBatched, herkx,
     matinvBatched, syrkx, tpttr, trsmBatched, trttp)
EACH(WIDTHS, AsumEx, AxpyEx, CopyEx, DotEx, DotcEx, IamaxEx, IaminEx, Nrm2Ex, RotEx, RotgEx, RotmEx, RotmgEx,
     ScalEx, SwapEx, GemmGroupedBatchedEx, Cgemm3mBatched, Cgemm3mEx, Cgemm3mStridedBatched, CgemmEx,
     Cherk3mEx, CherkEx, Csyrk3mEx, CsyrkEx)
EACH(MIXED, HSH, HSS, TSS, TST)
EACH(SETTING, Backdoor, EmulationSpecialValuesSupport, EnvironmentMode,
     FixedPointEmulationMantissaBitCountPointer, FixedPointEmulationMantissaBitOffset,
     FixedPointEmulationMantissaControl, FixedPointEmulationMaxMantissaBitCount, LoggerCallback)
EACH(BLAS, Alloc, Free, GetError, GetVersion, Init, LoggerConfigure, SetBackdoorEx, SetKernelStream, Shutdown,
     Uint8gemmBias, Xerbla)
EACH(TYPED_XT, gemm, hemm, her2k, herk, herkx, spmm, symm, syr2k, syrk, syrkx, trmm, trsm)
EACH(XT, Create, Destroy, DeviceSelect, GetBlockDim, GetNumBoards, GetPinningMemMode, MaxBoards, SetBlockDim,
     SetCpuRatio, SetCpuRoutine, SetPinningMemMode)

EACH(LT_DESCRIPTOR, EmulationDesc, MatrixTransformDesc)
EACH(LT, HeuristicsCacheGetCapacity, HeuristicsCacheSetCapacity, LoggerForceDisable, LoggerOpenFile,
     LoggerSetCallback, LoggerSetFile, LoggerSetLevel, LoggerSetMask, MatmulAlgoCapGetAttribute,
     MatmulAlgoConfigGetAttribute, MatmulAlgoConfigSetAttribute, MatmulAlgoGetIds, MatmulAlgoInit,
     MatrixTransform)

EACH(RAND, CreatePoissonDistribution, DestroyDistribution, GeneratePoisson, GeneratePoissonMethod,
     SetQuasiRandomGeneratorDimensions)
