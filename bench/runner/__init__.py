"""What every suite shares: a case, the table of them, the measurement and the report."""
