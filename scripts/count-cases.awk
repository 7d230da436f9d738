# Reads CTest's LastTest.log and counts GoogleTest's cases. A test that is not a GoogleTest program
# counts as one case, and so does a program that fails with no failed case, as when it crashes.
# `ctest_status` is CTest's exit status.

/^[0-9]+\/[0-9]+ Test: / { test = $3; cases = 0; failed_before = failed; running = "" }

/\[ RUN      \] / { running = $NF; reason = "no reason given"; cases++ }
reason_follows { if (NF) reason = $0; reason_follows = 0 }
/: Skipped$/ { reason_follows = 1 }

# GoogleTest lists skipped and failed cases again at the end, when none is running.
running != "" && /\[       OK \] / { passed++; running = "" }
running != "" && /\[  SKIPPED \] / { skipped++; skipped_for[reason]++; running = "" }
running != "" && /\[  FAILED  \] / { failures[++failed] = test ": " running; running = "" }

/^Test Passed\.$/ && cases == 0 { passed++ }
/^Test Failed\.$/ && (running != "" || failed == failed_before) {
  failures[++failed] = test (running == "" ? "" : ": ended during " running)
}

END {
  if (ctest_status != 0 && failed == 0) failures[++failed] = "ctest: exit status " ctest_status
  for (reason in skipped_for) printf "Skipped %d: %s\n", skipped_for[reason], reason
  for (i = 1; i <= failed; i++) print "Failed " failures[i]
  printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
}
