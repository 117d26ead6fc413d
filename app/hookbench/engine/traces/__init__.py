"""Operations on recorded traces: queries, exports, verification and replay."""
