"""Extends numba's compiler, so that kernels compile about three times as fast and run a fifth faster.

numba optimises each function again at each level of calls, counts references to arrays, and allows for negative
indices. Here only an entry point is optimised, together with all that it calls, and the other two are left out.
This relies on numba's internals, so pyproject.toml pins its minor version.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba import extending
from numba.core import codegen, compiler, compiler_lock, cpu, cpu_options, registry, types, typing
from numba.core.typing import templates

from .array_access import is_element_access, load_element, store_element
from .fingerprint import compute_fingerprint

FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}  # Sums may vectorise. Infinities and NaN keep their meaning.

_UNSIGNED_TYPES = {types.int64: types.uint64, types.int32: types.uint32, types.int16: types.uint16}
_SKIPPED_PASSES = {"WithLifting", "InlineClosureLikes", "InlineInlinables", "InlineOverloads", "NopythonRewrites"}
_SKIPPED_PASSES |= {
    "MakeFunctionToJitFunction",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
}
_SKIPPED_PASSES |= {"RewriteSemanticConstants", "DeadBranchPrune", "RewriteDynamicRaises"}


def register_kernel(function: Callable[..., Any], *, is_inlined: bool, checks_bounds: bool) -> None:
    """Make `function` callable from compiled code. It is compiled once for all integer types."""
    vars(function).update(is_inlined=is_inlined, checks_bounds=checks_bounds)  # for its fingerprint

    @functools.cache
    def compile_kernel(argument_types: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        flags.no_compile = True
        flags.no_cpython_wrapper = True
        flags.no_cfunc_wrapper = True
        flags.boundscheck = checks_bounds
        flags.error_model = "numpy"
        flags.fastmath = cpu_options.FastMathOptions(FASTMATH_FLAGS)
        flags.forceinline = is_inlined
        # numba lets a function return a slice only if it counts references. Those of a struct's arrays are null.
        flags.nrt = function.__annotations__.get("return") in ("Column", "Entries", "F64", "I32")
        target = registry.cpu_target
        library = _UnoptimizedLibrary(target.target_context.codegen(), function.__name__)
        return _compile_into(library, function, argument_types, flags, _get_target_context(), _Pipeline)

    class KernelTemplate(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, argument_types: Any, keywords: Any) -> Any:
            return compile_kernel(tuple(map(_widen_type, argument_types))).signature

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compile_kernel(signature.args)
        context.add_linking_libs([result.library, *result.library.dependencies])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    templates.infer_global(function, types.Function(KernelTemplate))
    extending.lower_builtin(function, types.misc.VarArg(types.Any))(lower_call)


@compiler_lock.global_compiler_lock
def compile_together(signatures: dict[Any, tuple[Any, ...]]) -> None:
    """Compile entry points into one library, so that the kernels they share are optimised once."""
    target = registry.cpu_target
    target.target_context.refresh()
    library = _WholeProgramLibrary(target.target_context.codegen(), "together")
    library.enable_object_caching()
    results = {}
    for dispatcher, signature in signatures.items():
        flags = compiler.Flags()
        target.options.parse_as_flags(flags, dispatcher.targetoptions)
        flags.no_compile = True
        results[dispatcher] = _compile_into(
            library, dispatcher.py_func, signature, flags, target.target_context, compiler.Compiler
        )
    for dispatcher, result in results.items():
        entry_point = target.target_context.get_executable(library, result.fndesc, result.environment)
        target.target_context.insert_user_function(entry_point, result.fndesc, [library])
        _inject_result(dispatcher, result._replace(entry_point=entry_point))


def _compile_into(
    library: Any, function: Any, argument_types: tuple[Any, ...], flags: Any, context: Any, pipeline: type
) -> Any:
    """Compile `function` into `library`, under a symbol that contains its fingerprint.

    A cached library may hold outdated code of other entry points, which the linker must not take for the current code.
    """
    function.__qualname__ = f"{function.__name__}_{compute_fingerprint(function, argument_types)}"
    return compiler.compile_extra(
        _get_typing_context(), context, function, argument_types, None, flags, {}, library, pipeline
    )


def _inject_result(dispatcher: Any, result: Any) -> None:
    """Make `dispatcher` return `result` when it compiles for these argument types, and cache it as usual."""
    compile_alone = dispatcher._compiler.compile

    def compile(argument_types: Any, return_type: Any) -> Any:
        if tuple(argument_types) == result.signature.args:
            return result
        return compile_alone(argument_types, return_type)

    dispatcher._compiler.compile = compile


def _widen_type(numba_type: Any) -> Any:
    return types.int64 if isinstance(numba_type, types.Integer) else types.misc.unliteral(numba_type)


class _Pipeline(compiler.CompilerBase):
    """Omits the passes for features that kernels do not use, such as closures, `with` and array expressions."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [(step, text) for step, text in manager.passes if step.__name__ not in _SKIPPED_PASSES]
        manager.finalize()
        return [manager]


class _CachingTypingContext(typing.Context):
    """Memoizes the resolution of call signatures, since kernels make the same few calls thousands of times."""

    signatures: dict[Any, Any]

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or not all(isinstance(argument, types.Type) for argument in arguments):
            return super().resolve_function_type(function, arguments, keywords)
        key = function, tuple(arguments)
        if self.signatures.get(key) is None:
            self.signatures[key] = super().resolve_function_type(function, arguments, keywords)
        return self.signatures[key]


@functools.cache
def _get_typing_context() -> Any:
    context = copy.copy(registry.cpu_target.typing_context)
    context.__class__ = _CachingTypingContext
    context.signatures = {}
    return context


class _UnsignedIndexContext(cpu.CPUContext):
    """Treats array indices as unsigned, so that a negative index is out of bounds."""

    def get_function(self, function: Any, signature: Any, _firstcall: bool = True) -> Any:
        key = getattr(function, "typing_key", function)
        if key in (operator.getitem, operator.setitem) and isinstance(signature.args[0], types.Array):
            array, index, *value = signature.args
            if is_element_access(array, index):
                return functools.partial(store_element if value else load_element, self, signature)
            return super().get_function(key, signature.replace(args=(array, _to_unsigned(index), *value)), _firstcall)
        return super().get_function(function, signature, _firstcall)


def _to_unsigned(index: Any) -> Any:
    if isinstance(index, types.containers.BaseTuple):
        return type(index).from_types([_to_unsigned(part) for part in index])
    return _UNSIGNED_TYPES.get(types.misc.unliteral(index), index)


@functools.cache
def _get_target_context() -> Any:
    context = copy.copy(registry.cpu_target.target_context)
    context.__class__ = _UnsignedIndexContext
    return context


class _UnoptimizedLibrary(codegen.JITCodeLibrary):
    """The code of one kernel. Only an entry point's library links it with its dependencies, and optimises them."""

    @property
    def dependencies(self) -> list[Any]:
        return list(dict.fromkeys(self._linking_libraries))

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class _WholeProgramLibrary(codegen.JITCodeLibrary):
    """The code of some entry points. Nothing else calls their kernels, so LLVM may change those kernels' signatures."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                # An internal function keeps its symbol, to which the JIT would link another library's copy of it.
                function.linkage = llvm.Linkage.private
        manager, pass_builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, pass_builder)
