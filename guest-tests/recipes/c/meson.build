project('sample', 'c')

sample = executable('sample', 'sample.c')
test('plain', sample, timeout: 0)
test('child', sample, args: 'spawn', timeout: 0)
test('failure', sample, args: 'fail', should_fail: true, timeout: 0)
