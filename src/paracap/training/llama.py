"""The pretrained policy's engine for a CPU. It computes what transformers' Llama does under peft's adapters.

Their layers spend two thirds of a step outside the products with the weights: on padding, on casting the frozen
weights, and in PyTorch's fused attention, whose backward pass is slow for short texts. Here those weights are cast
once, and all but attention works on a list of the batch's real tokens. The residual stream and its norms stay in fp32.

Shapes: B rows, T steps, S steps with those in the cache, N tokens, M the model's width, D a head's width.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from paracap.policies.base import Policy, Tensors
from paracap.policies.pretrained import ADAPTER, Pretrained
from paracap.training.engine import Engine
from paracap.training.fast.int8 import Int8Weights
from paracap.training.fast.linear import Weights, prepare
from paracap.training.hardware import Hardware

# oneDNN compiles a kernel for each shape, so a padded batch's count of tokens is rounded up to a multiple of this.
TOKEN_MULTIPLE = 16
# It would keep 1,024 of them, which take 1 GB. A step uses about 70. Both caches read their size at the first product.
KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256", "LRU_CACHE_CAPACITY": "256"}


class LlamaEngine(Engine):
    policy: Pretrained

    @staticmethod
    def suits(policy: Policy, hardware: Hardware) -> bool:
        if hardware.on_gpu or type(policy) is not Pretrained:
            return False
        config = policy.language_model.config
        return config.model_type == "llama" and not (
            config.attention_bias or config.mlp_bias or config.attention_dropout
        )

    def __init__(self, policy: Policy, hardware: Hardware) -> None:
        super().__init__(policy, hardware)
        for name, size in KERNEL_CACHES.items():
            os.environ.setdefault(name, size)
        self.llama = self.policy.language_model.model
        self.layers = [_Layer(layer, hardware) for layer in self.llama.layers]
        # In 8 bits, the gradients of the many unlikely tokens would all be rounded to nothing.
        self.output = _Linear([self.policy.output], replace(hardware, int8=False))
        self.is_token: Tensor | None = None

    @contextmanager
    def running(self, network: nn.Module) -> Iterator[None]:
        vars(self.llama)["forward"], vars(self.policy.output)["forward"] = self._read, self._logits
        try:
            yield
        finally:
            del vars(self.llama)["forward"], vars(self.policy.output)["forward"]
            for layer in self.layers:
                for linear in layer.linears:
                    linear.adapters.clear()

    def teacher_force(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        self.is_token = tokens != self.special.pad
        try:
            return super().teacher_force(tokens, memory, state)
        finally:
            self.is_token = None

    def _logits(self, hidden: Tensor) -> Tensor:
        return self.output(hidden.flatten(0, -2).to(self.hardware.dtype)).unflatten(0, hidden.shape[:-1])

    def _read(self, inputs_embeds: Tensor, attention_mask: Tensor | None, position_ids: Tensor, cache: Any) -> Any:
        """`LlamaModel.forward`, as the policy calls it."""
        (rows, steps, _), cached, dtype = inputs_embeds.shape, cache.get_seq_length(), self.hardware.dtype
        present = torch.ones(rows, cached + steps).bool() if attention_mask is None else attention_mask.bool()
        layout = _Layout(present[:, cached:] if self.is_token is None else self.is_token)
        hidden = layout.packed(inputs_embeds)
        cos, sin = (it.to(dtype)[0, :, None] for it in self.llama.rotary_emb(hidden, layout.packed(position_ids)[None]))
        sin[..., : sin.shape[2] // 2].neg_()

        # The heads that share their keys and values are read as one head with that many times the steps.
        heads, groups = self.llama.config.num_attention_heads, self.llama.config.num_key_value_heads
        seen = present[:, None] & torch.ones(steps, cached + steps).bool().tril(cached)
        bias = torch.where(seen, 0.0, -torch.inf).to(dtype).repeat(1, heads // groups, 1).repeat_interleave(groups, 0)
        for layer in self.layers:
            hidden = layer(hidden, layout, cos, sin, bias, cache)
        return SimpleNamespace(last_hidden_state=layout.padded(self.llama.norm(hidden)))


class _Layout:
    """Moves between a padded batch [B, T, ...] and a list of its wanted tokens [N, ...]."""

    def __init__(self, wanted: Tensor) -> None:
        self.shape, count = wanted.shape, int(wanted.sum())
        count += -count % TOKEN_MULTIPLE
        # Some padding fills the count up.
        self.places = (~wanted).flatten().argsort(stable=True)[:count] if count < wanted.numel() else None

    def packed(self, padded: Tensor) -> Tensor:
        cells = padded.flatten(0, 1)
        return cells if self.places is None else cells.index_select(0, self.places)

    def padded(self, packed: Tensor) -> Tensor:
        if self.places is not None:
            packed = packed.new_zeros(self.shape.numel(), *packed.shape[1:]).index_copy_(0, self.places, packed)
        return packed.unflatten(0, self.shape)


class _Layer:
    def __init__(self, layer: Any, hardware: Hardware) -> None:
        self.layer, self.dtype, attention, mlp = layer, hardware.dtype, layer.self_attn, layer.mlp
        self.qkv = _Linear([attention.q_proj, attention.k_proj, attention.v_proj], hardware)
        singles = [_Linear([it], hardware) for it in (attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj)]
        self.out, self.gate, self.up, self.down = singles
        self.linears = [self.qkv, *singles]

    def __call__(self, hidden: Tensor, layout: _Layout, cos: Tensor, sin: Tensor, bias: Tensor, cache: Any) -> Tensor:
        """hidden [N, M]; cos and the signed sin [N, 1, D]; bias [B * groups, T * heads in a group, S]."""
        layer, attention = self.layer, self.layer.self_attn
        heads, groups = attention.config.num_attention_heads, attention.config.num_key_value_heads
        qkv = self.qkv(self._norm(layer.input_layernorm, hidden)).unflatten(1, (-1, attention.head_dim))
        turning, values = qkv.split([heads + groups, groups], dim=1)
        turned = torch.addcmul(turning * cos, turning.roll(attention.head_dim // 2, 2), sin)
        queries, keys = layout.padded(turned).transpose(1, 2).split([heads, groups], dim=1)
        keys, values = cache.update(keys, layout.padded(values).transpose(1, 2), attention.layer_idx)
        keys, values = keys.to(self.dtype).flatten(0, 1), values.to(self.dtype).flatten(0, 1)
        scores = torch.baddbmm(bias, queries.reshape(*bias.shape[:2], -1), keys.mT, alpha=attention.scaling)
        attended = (scores.softmax(2) @ values).view(queries.shape).transpose(1, 2).flatten(2)
        hidden = hidden + self.out(layout.packed(attended))
        normed = self._norm(layer.post_attention_layernorm, hidden)
        return hidden + self.down(layer.mlp.act_fn(self.gate(normed)) * self.up(normed))

    def _norm(self, norm: Any, hidden: Tensor) -> Tensor:
        return _RmsNorm.apply(hidden, norm.weight, norm.variance_epsilon, self.dtype)


class _Linear:
    """Frozen layers that read the same inputs, side by side, with their adapters if they have them."""

    def __init__(self, layers: Sequence[Any], hardware: Hardware) -> None:
        weight = torch.cat([it.weight.to(hardware.dtype) for it in layers]) if layers[1:] else layers[0].weight
        self.weights = Int8Weights(weight) if hardware.int8 else prepare(weight, layers[0].bias, hardware.dtype)
        self.adapted = [it for it in layers if hasattr(it, "lora_A")]
        # Cast once a step, with gradients and without.
        self.adapters: dict[bool, tuple[Tensor, Tensor]] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        """[N, in] -> [N, out]."""
        outputs = _Frozen.apply(inputs, self.weights) if inputs.requires_grad else self.weights.forward(inputs)
        if not self.adapted or self.adapted[0].disable_adapters:
            return outputs
        if (learns := torch.is_grad_enabled()) not in self.adapters:
            down = torch.cat([it.lora_A[ADAPTER].weight for it in self.adapted])
            up = torch.block_diag(*(it.lora_B[ADAPTER].weight * it.scaling[ADAPTER] for it in self.adapted))
            self.adapters[learns] = down.to(inputs.dtype).T, up.to(inputs.dtype).T
        down, up = self.adapters[learns]
        return outputs.addmm_(inputs @ down, up)


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Weights | Int8Weights) -> Tensor:
        ctx.weights = weights
        return weights.forward(inputs)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, None]:
        return ctx.weights.backward(d_outputs), None


class _RmsNorm(torch.autograd.Function):
    """With a frozen weight. Autograd would pass over the data twice as often."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        scale = hidden.norm(dim=1, keepdim=True).square_().div_(hidden.shape[1]).add_(epsilon).rsqrt_()
        unit = hidden * scale
        ctx.save_for_backward(unit, scale, weight)
        return (unit * weight).to(dtype)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        unit, scale, weight = ctx.saved_tensors
        d_unit = d_outputs.to(unit.dtype, copy=True).mul_(weight)
        along = torch.linalg.vecdot(d_unit, unit).unsqueeze(1)
        return d_unit.addcmul_(unit, along, value=-1 / unit.shape[1]).mul_(scale), None, None, None
