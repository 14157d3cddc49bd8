"""This lists every command under its heading in the help. One that only starts a job is just its request model."""

HEADINGS = {
    "Start here": {
        "init": ("cli.commands.workspace:init", "Create a workspace, with example machines in it."),
        "new": ("cli.commands.workspace:new", "Create a machine, or a child of an existing one."),
        "run": ("cli.commands.runs:run", "Run a machine on one input."),
        "suite": ("operations.suite:RunSuite", "Run each case several times, grade the runs, and report the score."),
        "propose": ("operations.gate:Propose", "Test whether a change beats the live version on held-out cases."),
    },
    "Machines": {
        "list": ("cli.commands.workspace:list_machines", "List the machines in this workspace."),
        "tree": ("cli.commands.workspace:tree", "Show what each machine inherits from its parent, and what it adds."),
        "converse": ("cli.commands.runs:converse", "Run one conversation between a machine and its simulated user."),
        "doctor": ("cli.commands.workspace:doctor", "Check the machines, the keys, the store and the sandbox."),
        "prices": ("cli.commands.ledger:prices", "Show the known model prices, and where each comes from."),
    },
    "Runs and grading": {
        "runs": ("cli.commands.runs:runs", "List stored runs, newest first."),
        "show": ("cli.commands.runs:show", "Show one run's transcript, scores and cost."),
        "explain": (
            "cli.commands.explain:explain",
            "Group a suite's failed runs by cause, or ask a question about its runs.",
        ),
        "eval": ("cli.commands.runs:evaluate", "Grade one stored run with the current rubric."),
        "mark": ("cli.commands.runs:mark", "Mark a run good or bad, correct it, or take a mark back."),
        "trace": ("cli.commands.runs:trace", "Export runs as DeepSeek Harness sessions or Harbor trajectories."),
        "grade": ("operations.grading:Regrade", "Grade stored runs again after the rubric or the cases have changed."),
        "agree": ("operations.grading:Agree", "Measure how well a grader agrees with another, or with people."),
        "labels": ("cli.commands.labels:LABELS", "Correct a grader's score with people's labels on a random sample."),
        "cases": (
            "cli.commands.workspace:CASES",
            "Add cases that a model writes, or that come from runs or from git history.",
        ),
        "check-cases": ("operations.cases:CheckCases", "Find the cases that cannot tell a good run from a bad one."),
    },
    "Experiments": {
        "matrix": ("operations.matrix:RunMatrix", "Compare several models, agents or prompts on the same cases."),
        "diff": ("cli.commands.jobs:diff", "Compare two suites that have already run, case by case."),
        "results": (
            "cli.commands.jobs:results",
            "Write a job's report or its runs to a file, or split its score by a column.",
        ),
    },
    "Improving": {
        "compare": ("operations.gate:Compare", "Run the working tree and a git revision, and compare their scores."),
        "optimize": (
            "operations.optimize:Optimize",
            "Have a model rewrite the instructions, and test the best rewrite.",
        ),
        "export": ("cli.commands.improve:export", "Write a machine's good runs as training data."),
        "train": ("operations.train:Train", "Fine-tune a machine's model, and test the result on held-out cases."),
        "finetune": ("operations.train:Finetune", "Fine-tune a model on a file of chat examples."),
        "specialize": (
            "operations.specialize:Specialize",
            "Have a model write a specialist child of a machine, with its own cases.",
        ),
        "approve": (
            "cli.commands.workspace:approve",
            "Review the code of a machine that a model wrote, and allow it to run.",
        ),
        "evolve": (
            "operations.evolve:Evolve",
            "Have a model revise a machine's agent loop, and test the best revision.",
        ),
        "archive": ("cli.commands.improve:archive", "Show the revisions of the agent loop that `evolve` has tried."),
    },
    "Versions": {
        "versions": ("cli.commands.versions:versions", "List a machine's versions and pending candidates."),
        "commit": ("cli.commands.versions:commit", "Make a candidate the live version."),
        "revert": ("cli.commands.versions:revert", "Make an earlier version live again."),
        "checkout": ("cli.commands.versions:checkout", "Write the live version into the working tree."),
    },
    "Jobs": {
        "jobs": ("cli.commands.jobs:jobs", "List jobs, newest first."),
        "status": ("cli.commands.jobs:status", "Show the queues and the unfinished jobs, or the details of one job."),
        "watch": ("cli.commands.jobs:watch", "Follow a job, then show its result."),
        "pause": ("cli.commands.jobs:pause", "Pause a job until someone resumes it."),
        "cancel": ("cli.commands.jobs:cancel", "Stop a job."),
        "resume": ("operations.jobs:Resume", "Continue a stopped job, and retry the runs that ended in an error."),
        "schedule": ("cli.commands.team:SCHEDULE", "Run a suite of the live version on a cron schedule."),
        "notify": ("cli.commands.team:NOTIFY", "Send notifications about jobs, candidates and budgets."),
    },
    "Money and members": {
        "ledger": (
            "cli.commands.ledger:ledger",
            "Show how much money is spent, how much is reserved and how much is left.",
        ),
        "budget": ("cli.commands.ledger:BUDGET", "Limit what the team or a member may spend."),
        "members": ("cli.commands.team:MEMBERS", "Add, list and revoke members, and rotate their tokens."),
        "rate-limit": ("cli.commands.team:RATE_LIMIT", "Limit how fast the team calls a provider or a model."),
    },
    "Servers": {
        "dashboard": ("cli.commands.servers:dashboard", "Serve the dashboard for this workspace's own store."),
        "up": ("cli.commands.servers:up", "Start Redis, workers, the API and Flower on this computer."),
        "serve": ("cli.commands.servers:serve", "Serve a team's API and its dashboard."),
        "worker": ("cli.commands.servers:worker", "Start a worker, which runs tasks from the team's queues."),
        "workers": ("cli.commands.team:workers", "List the workers and the queues."),
        "flower": ("cli.commands.servers:flower", "Serve Flower, to watch workers and tasks."),
        "prune": ("cli.commands.team:prune", "Delete old events, transcripts and finished tasks."),
    },
}

COMMANDS = {name: command for commands in HEADINGS.values() for name, command in commands.items()}
