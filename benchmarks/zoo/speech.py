"""Speech and sound."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, ExportedProgram

from benchmarks.zoo.exporting import BATCH, export, forward, logits, tokens, transformer


def whisper() -> ExportedProgram:
    import transformers as hf

    layers = {"encoder_layers": 2, "decoder_layers": 2, "encoder_attention_heads": 4, "decoder_attention_heads": 4}
    config = hf.WhisperConfig(d_model=64, encoder_ffn_dim=128, decoder_ffn_dim=128, max_source_positions=100, **layers)
    net = hf.WhisperForConditionalGeneration(config)
    inputs = torch.rand(1, 80, 200), tokens(1, 8)
    return export(net, lambda net, mel, ids: net(mel, decoder_input_ids=ids, use_cache=False), *inputs)


def wav2vec2() -> ExportedProgram:
    import transformers as hf

    config = hf.Wav2Vec2Config(**transformer(conv_dim=[32] * 7, num_conv_pos_embeddings=16))
    length = {1: Dim.DYNAMIC(min=2000, max=32000)}
    return export(hf.Wav2Vec2ForCTC(config), logits, torch.randn(1, 8000), dynamic=(length,))


def audio_spectrogram_transformer() -> ExportedProgram:
    import transformers as hf

    net = hf.ASTForAudioClassification(hf.ASTConfig(**transformer(max_length=64, num_mel_bins=32)))
    return export(net, logits, torch.randn(2, 64, 32), dynamic=(BATCH,))


def hifi_gan() -> ExportedProgram:
    import transformers as hf

    config = hf.SpeechT5HifiGanConfig(upsample_initial_channel=64, initializer_range=0.08)
    return export(hf.SpeechT5HifiGan(config), forward, torch.randn(1, 12, 80))


class LogMel(nn.Module):
    """Whisper's front end, before a convolution."""

    def __init__(self) -> None:
        import transformers as hf

        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("filters", torch.tensor(hf.WhisperFeatureExtractor().mel_filters).float().T.contiguous())
        self.conv = nn.Conv1d(80, 384, 3, padding=1)

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        power = torch.stft(audio, 400, 160, window=self.window, return_complex=True)[..., :-1].abs() ** 2
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return F.gelu(self.conv((torch.maximum(levels, levels.max() - 8) + 4) / 4))


def mel_front_end() -> ExportedProgram:
    return export(LogMel(), forward, torch.randn(1, 16_000))


MODELS = (whisper, wav2vec2, audio_spectrogram_transformer, hifi_gan, mel_front_end)
