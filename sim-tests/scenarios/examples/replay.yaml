description: Requests replayed from a CSV file, in which one user tries seven logins against a limit of five.
duration: 5s
rules: ../../../cluster/rules/directory.yaml
traffic:
  - replay: logins.csv
expect:
  - {admitted: 8, refused: 2}
