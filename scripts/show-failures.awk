# Reads the output of a GoogleTest program, run alone or under compute-sanitizer, and drops the
# cases that passed without a word from the sanitizer. Other programs' output passes through.

/^\[(----------|==========)\]/ || /^$/ { next }
/\[ RUN      \] / { running = 1; held = ""; reported = 0 }
!running { print; next }
{ held = held $0 "\n" }
/^========= / { reported = 1 }
/\[(       OK |  SKIPPED |  FAILED  )\] / {
  if (reported || $0 !~ /\[       OK \] /) printf "%s", held
  running = 0
}
END { if (running) printf "%s(the program ended during this case)\n", held }
