"""Calls of the libraries that are sound unless `wrong` is set. library_results.py has their helpers."""

from host_programs import Program

MISTAKES = [
    Program(
        "input_overrun",
        r"0 bytes past the end of allocation 1 .*cublasSgemm_v2, called by square at .*reads B",
        "square(x, x + wrong, y);",
    ),
    Program("output_overrun", "past the end of allocation 2 .*writes C", "square(x, x, y + wrong);"),
    Program("freed_input", "which has been freed.*reads A", "if (wrong) cudaFree(x); square(x, x, y);"),
    Program(
        "input_on_the_host",
        "reads A, which is not in device memory",
        "float own[64] = {}; square(wrong ? own : x, x, y);",
    ),
    Program(
        "misaligned_input",
        "reads x, which is misaligned",
        "cublasSscal(blas, 8, &one, (float*)((char*)x + 2 * wrong), 1);",
    ),
    Program(
        "scalar_on_the_device",
        "device memory is given where the host's is expected",
        "square(x, x, y, wrong ? x : &one);",
    ),
    Program(
        "scalar_on_the_host",
        "reads alpha, which is not in device memory",
        """cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
        cublasSscal(blas, 8, wrong ? &one : y, x, 1);""",
    ),
    Program(
        "scalar_not_awaited",
        "reads it on the host, and has not waited for fill",
        "fill<<<1, 1>>>(pinned); if (!wrong) cudaDeviceSynchronize(); square(x, x, y, pinned);",
    ),
    Program(
        "unwritten_input",
        r"reads unwritten memory in B: byte 252 of allocation 3",
        "fill<<<1, 64>>>(fresh, 64 - wrong); square(x, fresh, y);",
    ),
    Program(
        "unwritten_sum",
        "reads unwritten memory in C",
        "square(x, x, fresh, wrong ? &one : &zero); twice<<<1, 64>>>(fresh, y);",
    ),
    Program(
        "gaps_stay_unwritten",
        "depends on unwritten memory",
        """cublasSgemm(blas, N, N, 8 - wrong, 8, 8, &one, x, 8, x, 8, &zero, fresh, 8);
        twice<<<1, 64>>>(fresh, y);""",
    ),
    Program(
        "in_place",
        "races with itself at byte 0 of allocation 2 .*writes C there, and reads B",
        "square(x, wrong ? y : x, y);",
    ),
    Program(
        "batches_overlap",
        "races with itself.*writes C there, and again for C",
        "cublasSgemmStridedBatched(blas, N, N, 4, 4, 4, &one, x, 4, 0, x, 4, 0, &zero, y, 4, 16 - wrong, 2);",
    ),
    Program(
        "other_stream",
        "a call of cuBLAS by .* reads it, and fill at .* writes it",
        "fill<<<1, 64, 0, a>>>(x); cublasSetStream(blas, wrong ? b : a); square(x, x, y);",
    ),
    Program(
        "result_not_awaited",
        "has not waited for a call of cuBLAS",
        "square(matmul(), x, x, managed, a); cudaStreamSynchronize(wrong ? b : a); look_at(managed, 64);",
    ),
    Program(
        "leading_dimension",
        "leading dimension of A is 7, and it has 8 rows: cublasSgemm_v2 gives CUBLAS_STATUS_INVALID_VALUE",
        "EXPECT(square(x, x, y, &zero, 8 - wrong) == 7 * wrong); OK(cudaGetLastError());",
    ),
    Program(
        "destroyed_handle",
        "has been destroyed.*CUBLAS_STATUS_NOT_INITIALIZED",
        "if (wrong) cublasDestroy(blas); square(x, x, y);",
    ),
    Program(
        "types_do_not_fit",
        "no product of these types.*CUBLAS_STATUS_NOT_SUPPORTED",
        """cublasSgemmEx(blas, N, N, 8, 8, 8, &one, x, CUDA_R_16F, 8, x, wrong ? CUDA_R_32F : CUDA_R_16F,
          8, &zero,
                         y, CUDA_R_32F, 8);""",
    ),
    Program("misaligned_workspace", "not aligned to 256", "cublasSetWorkspace(blas, fresh + wrong, 8192);"),
    Program("short_workspace", "workspace does not lie in one", "cublasSetWorkspace(blas, x, 256 + wrong);"),
    Program(
        "copy_overrun",
        "does not lie in one allocation: cublasSetVector gives",
        "float own[65] = {}; cublasSetVector(64 + wrong, 4, own, 1, x, 1);",
    ),
    Program(
        "shapes_do_not_fit",
        r"op\(A\) is 8 by 7, op\(B\) 8 by 8",
        """const auto all = layout(8, 8, 8);
        cublasLtMatmul(lt, matmul(), &one, x, layout(8, 8 - wrong, 8), x, all, &zero, y, all, y, all, 0, 0,
          0, 0);""",
    ),
    Program(
        "size_of_an_attribute",
        "the attribute has 8 bytes, not 4",
        """long own = 0; cublasLtMatmulDescSetAttribute(matmul(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, &own,
          8 >> wrong);""",
    ),
    Program(
        "destroyed_descriptor",
        "a descriptor was never made, or has been destroyed",
        "const auto own = matmul(); if (wrong) cublasLtMatmulDescDestroy(own); square(own, x, x, y);",
    ),
    Program(
        "short_bias",
        "past the end.*reads the bias",
        "square(matmul(CUBLASLT_EPILOGUE_BIAS, x + 56 + 4 * wrong), x, x, y);",
    ),
    Program(
        "random_overrun",
        "past the end.*curandGenerateUniform.*writes its output",
        "curandGenerateUniform(generator(), x, 64 + wrong);",
    ),
    Program(
        "random_on_another_stream",
        "twice at .* reads it, and a call of cuRAND by .* writes it",
        """const auto own = generator(); curandSetStream(own, a); curandGenerateUniform(own, fresh, 64);
        twice<<<1, 64, 0, wrong ? b : a>>>(fresh, y);""",
    ),
    Program(
        "odd_count_of_normals",
        "CURAND_STATUS_LENGTH_NOT_MULTIPLE",
        "EXPECT(curandGenerateNormal(generator(), x, 8 - wrong, 0, 1) == 105 * wrong);",
    ),
]

LACKING = [
    Program(
        "other_routine",
        "lacks cublasSgeam, which is needed by other_routine at",
        "cublasSgeam(blas, N, N, 8, 8, &one, x, 8, &one, x, 8, y, 8);",
    ),
    Program(
        "other_distribution", "lacks curandGeneratePoisson", "curandGeneratePoisson(generator(), 0, 8, 1);"
    ),
    Program("quasi_random", "lacks quasi-random generators", "generator(1, CURAND_RNG_QUASI_SOBOL32);"),
    Program("scales", "lacks scaled matrices", "const auto own = matmul(); SET(A_SCALE_POINTER, x);"),
]
