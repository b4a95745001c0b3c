"""Text encoders and language models."""

from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram

from benchmarks.zoo.exporting import BATCH, export, forward, hidden_state, tokens, transformer

LENGTH = {1: Dim("length", min=4, max=128)}


def _left_padded(length: int, padding: int) -> tuple[torch.Tensor, torch.Tensor]:
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[0, :padding] = 0
    return tokens(2, length), mask


def _next_token(net: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return net(ids, attention_mask=mask, use_cache=False).logits


def bert_half() -> ExportedProgram:
    import transformers as hf

    net = hf.BertModel(hf.BertConfig(**transformer(vocab_size=1000))).half()
    sizes = BATCH | LENGTH
    return export(net, forward, *_left_padded(16, 0), dynamic=(sizes, sizes))


def modernbert() -> ExportedProgram:
    import transformers as hf

    special = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
    config = hf.ModernBertConfig(**transformer(vocab_size=1000, local_attention=8), **special)
    return export(hf.ModernBertModel(config), hidden_state, *_left_padded(32, 16))


def clip_text() -> ExportedProgram:
    import transformers as hf

    config = hf.CLIPTextConfig(**transformer(vocab_size=1000, bos_token_id=0, eos_token_id=2))
    net = hf.CLIPTextModelWithProjection(config)
    return export(net, lambda net, ids: net(ids).text_embeds, tokens(2, 16), dynamic=(BATCH,))


def t5_encoder() -> ExportedProgram:
    import transformers as hf

    config = hf.T5Config(vocab_size=1000, d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4)
    return export(hf.T5EncoderModel(config), hidden_state, *_left_padded(16, 4), dynamic=(LENGTH, LENGTH))


def gpt2() -> ExportedProgram:
    import transformers as hf

    config = hf.GPT2Config(vocab_size=1000, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
    return export(hf.GPT2LMHeadModel(config), _next_token, *_left_padded(16, 0))


def qwen3_left_padded() -> ExportedProgram:
    import transformers as hf

    config = hf.Qwen3Config(**transformer(vocab_size=1000, num_key_value_heads=2, head_dim=16))
    return export(hf.Qwen3ForCausalLM(config), _next_token, *_left_padded(16, 5), dynamic=(LENGTH, LENGTH))


class LlamaLayer(nn.Module):
    """Grouped-query attention with rotary embeddings, and a KV cache that each step writes to."""

    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(256) for _ in range(2))
        self.qkv = nn.Linear(256, 384, bias=False)
        self.out = nn.Linear(256, 256, bias=False)
        self.up = nn.Linear(256, 1376, bias=False)
        self.down = nn.Linear(688, 256, bias=False)
        self.register_buffer("keys", torch.zeros(1, 2, 128, 32))
        self.register_buffer("values", torch.zeros(1, 2, 128, 32))
        self.register_buffer("angles", torch.rand(128, 16).repeat(1, 2))

    def rotate(self, x: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        return x * self.angles[at].cos() + torch.cat([-x[..., 16:], x[..., :16]], -1) * self.angles[at].sin()

    def forward(self, x: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.norms[0](x)).view(1, 1, 12, 32).transpose(1, 2).split([8, 2, 2], 1)
        self.keys.index_copy_(2, at, self.rotate(key, at))
        self.values.index_copy_(2, at, value)
        mask = (torch.arange(128, device=at.device) <= at).view(1, 1, 1, 128)
        seen = nn.functional.scaled_dot_product_attention(
            self.rotate(query, at), self.keys, self.values, mask, enable_gqa=True
        )
        x = x + self.out(seen.transpose(1, 2).reshape(1, 1, 256))
        gate, up = self.up(self.norms[1](x)).chunk(2, -1)
        return x + self.down(nn.functional.silu(gate) * up)


def llama_kv_cache() -> ExportedProgram:
    def step(net: Any, ids: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        x = net[0](ids)
        for layer in list(net)[1:]:
            x = layer(x, at)
        return x @ net[0].weight.T

    net = nn.ModuleList([nn.Embedding(4000, 256), *(LlamaLayer() for _ in range(4))])
    return export(net, step, tokens(1, 1), torch.tensor([3]))


MODELS = (bert_half, modernbert, clip_text, t5_encoder, gpt2, qwen3_left_padded, llama_kv_cache)
