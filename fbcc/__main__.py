from fbcc.cli import app

app(prog_name="fbcc")
