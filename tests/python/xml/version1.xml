<?xml version="1.0" ?>
<Force file="well.pt" forceGroup="2" type="TorchForce" usesPeriodic="0" version="1">
	<GlobalParameters>
		<Parameter default="1.5" name="k"/>
	</GlobalParameters>
</Force>
