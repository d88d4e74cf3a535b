# actionlint checks the files in .github/workflows, and passes their shell code to ShellCheck.
name: workflows
channels:
  - conda-forge
dependencies:
  - actionlint=1.7.12
  - shellcheck=0.11
