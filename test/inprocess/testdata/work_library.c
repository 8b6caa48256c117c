static long own(long n) { return n ^ 1; }
long shared_step(long n, long (*back)(long)) { return back(own(n)); }
