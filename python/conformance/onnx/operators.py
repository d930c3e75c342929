"""How the contracts' operators are written in ONNX."""

from dataclasses import dataclass, field

MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class OnnxOperator:
    id: str
    domain: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[str, ...] = ()
    # Attributes that the contract lacks, with the values at which they change nothing.
    neutral: dict[str, object] = field(default_factory=dict)
    # Whether ONNX's definition rounds intermediates to a 16-bit type.
    rounds_in_storage_type: bool = False


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _operator(
    operator_id: str,
    name: str,
    inputs: str,
    outputs: str,
    attributes: str = "",
    neutral: dict[str, object] | None = None,
    rounds: bool = False,
) -> OnnxOperator:
    domain, _, op_type = name.rpartition(":")
    return OnnxOperator(
        operator_id,
        domain,
        op_type,
        _names(inputs),
        _names(outputs),
        _names(attributes),
        neutral or {},
        rounds,
    )


_ROTARY = "interleaved rotary_embedding_dim num_heads"
_RECURRENT_INPUTS = "query key value past_state decay beta"
_RECURRENT = "q_num_heads kv_num_heads update_rule scale chunk_size"
_CONVOLUTION_INPUTS = "input weight bias past_state"

# Of two spellings of an operator, the first covers all of its contract.
OPERATORS = (
    _operator("add", "Add", "A B", "C"),
    _operator("mul", "Mul", "A B", "C"),
    _operator("cast", "Cast", "input", "output", "to", {"saturate": 1, "round_mode": "up"}),
    _operator("sigmoid", "Sigmoid", "X", "Y", rounds=True),
    _operator("softplus", "Softplus", "X", "Y", rounds=True),
    _operator("rms_norm", "RMSNormalization", "X scale", "Y", "axis epsilon", {"stash_type": 1}, rounds=True),
    _operator(
        "rotary_embedding", "RotaryEmbedding", "X cos_cache sin_cache position_ids", "Y", _ROTARY, rounds=True
    ),
    _operator(
        "linear_attention_gate", f"{MICROSOFT}:LinearAttentionGate", "a dt_bias decay_scale b", "decay beta"
    ),
    _operator("gated_rms_norm", f"{MICROSOFT}:GatedRMSNorm", "X scale gate", "Y", "epsilon activation"),
    _operator("gated_add", f"{MICROSOFT}:GatedAdd", "X Y gate", "output"),
    _operator(
        "rotary_embedding_ms",
        f"{MICROSOFT}:RotaryEmbedding",
        "input position_ids cos_cache sin_cache",
        "output",
        f"{_ROTARY} is_packed_batching scale",
        rounds=True,
    ),
    _operator(
        "group_query_attention",
        f"{MICROSOFT}:GroupQueryAttention",
        "query key value past_key past_value seqlens_k total_sequence_length "
        "cos_cache sin_cache position_ids attention_bias head_sink",
        "output present_key present_value",
        "num_heads kv_num_heads scale causal do_rotary rotary_interleaved "
        "local_window_size softcap smooth_softmax",
        {"qk_output": 0},
    ),
    _operator(
        "linear_attention",
        f"{MICROSOFT}:LinearAttention",
        _RECURRENT_INPUTS,
        "output present_state",
        f"{_RECURRENT} state_window",
    ),
    _operator(
        "linear_attention",
        "LinearAttention",
        _RECURRENT_INPUTS,
        "output present_state",
        f"{_RECURRENT} v_num_heads",
    ),
    _operator(
        "causal_conv_with_state",
        f"{MICROSOFT}:CausalConvWithState",
        _CONVOLUTION_INPUTS,
        "output present_state",
        "activation ndim state_window dilation channels_last",
    ),
    _operator(
        "causal_conv_with_state",
        "CausalConvWithState",
        _CONVOLUTION_INPUTS,
        "output present_state",
        "activation dilation",
        rounds=True,
    ),
    _operator(
        "mtp_moe",
        f"{MICROSOFT}:MtpMoe",
        "input router_logits gate_up_weights down_weights",
        "output scratch",
        "gate_up_global_scale down_global_scale top_k",
    ),
    _operator(
        "fold_mid2",
        f"{MICROSOFT}:FoldMid2",
        "next_tokens input_ids status ctl ctx_commit ctx_a ctx_b ptrs cos_cache sin_cache",
        "head_ids head_c slot_ids seqlens cos_out sin_out sel updated_ctl updated_ctx_commit",
        "head_rows head_capacity",
    ),
    _operator(
        "fold_tail", f"{MICROSOFT}:FoldTail", "next_token status ctl ptrs", "done updated_ctl", "ctl_slot"
    ),
)


def find_by_type(domain: str, op_type: str) -> OnnxOperator | None:
    domain = "" if domain == "ai.onnx" else domain
    return next((op for op in OPERATORS if (op.domain, op.op_type) == (domain, op_type)), None)


def find_by_id(operator_id: str) -> OnnxOperator | None:
    return next((op for op in OPERATORS if op.id == operator_id), None)
