"""The LM's state while it generates for a batch whose rows come and go."""

from qspt.slm.decoding.interface import Decoder
from qspt.slm.decoding.slots import SlotDecoder, has_slots
from qspt.slm.decoding.stock import StockDecoder
from qspt.slm.network import SpeechNetwork

__all__ = ["Decoder", "decoder_for"]


def decoder_for(network: SpeechNetwork, rows: int, with_text: bool) -> Decoder:
    return (SlotDecoder if has_slots(network.lm) else StockDecoder)(network, rows, with_text)
