"""Published large samples, read as they are downloaded. Imports no GIS library, since training asks for their files."""
