// Conversions of 8-bit floats in hardware, from sm_89 on.

TW_FN unsigned tw_pack_e4m3(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

TW_FN unsigned tw_pack_e5m2(float low, float high) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

TW_FN tw_e4m3 tw_to_e4m3(float x) { return (tw_e4m3)tw_pack_e4m3(x, 0); }

TW_FN tw_e5m2 tw_to_e5m2(float x) { return (tw_e5m2)tw_pack_e5m2(x, 0); }

TW_FN float tw_from_e4m3(tw_e4m3 x) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)x));
  return tw_from_f16((tw_f16)pair);
}

TW_FN unsigned tw_f16x2_from_e4m3(unsigned short pair) {
  unsigned wide;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(wide) : "h"(pair));
  return wide;
}

TW_FN unsigned tw_bf16x2_from_e4m3(unsigned short pair) {
  const unsigned wide = tw_f16x2_from_e4m3(pair);
  return tw_pack_bf16(tw_from_f16((tw_f16)wide), tw_from_f16((tw_f16)(wide >> 16)));
}

TW_FN tw_f16 tw_f16_from_e4m3_half(unsigned short pair, int half) {
  const unsigned wide = tw_f16x2_from_e4m3(pair);
  return (tw_f16)(half ? wide >> 16 : wide);
}

TW_FN float tw_from_e4m3_half(unsigned short pair, int half) { return tw_from_f16(tw_f16_from_e4m3_half(pair, half)); }
