"""Operations on vectors that every layer shares."""
